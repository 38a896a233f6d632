"""Run every model of a folder in float32 and in half, beside ONNX Runtime.

    pip install onnxruntime
    python experiments/real_models/compare.py FOLDER [PREFIX ...]

`export.py` writes such a folder. Each run has a process of its own, so that its peak memory can be
told. The times are of the processor, and tileflow's includes reading and planning the model. The
script fails if a run misses a target, and names the target in its row.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

DTYPES = "float32", "float16"
MOST_FLOAT32_ERROR = 2e-4
LEAST_COSINE = 0.9999
MEMORY_PER_MODEL_BYTE, MEMORY_ALLOWANCE_BYTES = 4, 10**9
EMBEDDINGS = "last_hidden_state"  # the output of a model that predicts nothing
ROW = "{:<26} {:<8} {:>8} {:>9} {:>8} {:>7} {:>8} {:>6} {:>6}  {}"


@dataclass(frozen=True)
class Run:
    """A model's first output, and what it took."""

    name: str
    values: np.ndarray
    seconds: float
    peak_bytes: int


def measured(name: str, values: np.ndarray, started: float) -> Run:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_bytes = peak if sys.platform == "darwin" else 1024 * peak
    return Run(name, values, time.process_time() - started, peak_bytes)


def run_onnx_runtime(path: Path) -> Run:
    """The time is that of a second run, on one thread."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    name, inputs = session.get_outputs()[0].name, dict(np.load(path.with_suffix(".npz")))
    session.run([name], inputs)
    started = time.process_time()
    return measured(name, session.run([name], inputs)[0], started)


def run_tileflow(path: Path, name: str, dtype: str, ipus: int) -> Run:
    import tileflow as tfl

    started = time.process_time()
    inputs = path.with_suffix(".npz")
    result = tfl.run(str(path), inputs=str(inputs), dtype=dtype, ipus=ipus, progress=False)
    return measured(name, result["outputs"][name.replace("/", ".")].values, started)


def in_own_process(function: Callable[..., Run], *arguments: object) -> Run:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


@dataclass(frozen=True)
class Agreement:
    """How near an output is to ONNX Runtime's. Embeddings have a cosine, and logits predictions."""

    error: float  # in the relative Frobenius norm
    cosine: float | None = None  # the least, over the sentences
    kept: int = 0  # top predictions: of each image, or after each token that is not padding
    predictions: int = 0

    @staticmethod
    def of(path: Path, run: Run, expected: Run) -> "Agreement":
        ours, theirs = run.values.astype(np.float64), expected.values.astype(np.float64)
        error = float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
        with np.load(path.with_suffix(".npz")) as inputs:
            is_real = inputs.get("attention_mask", np.ones(len(ours))) > 0
        if expected.name == EMBEDDINGS:
            cosines = np.sum(pooled(ours, is_real) * pooled(theirs, is_real), axis=1)
            return Agreement(error, cosine=float(cosines.min()))
        is_kept = (ours.argmax(axis=-1) == theirs.argmax(axis=-1))[is_real]
        return Agreement(error, kept=int(is_kept.sum()), predictions=is_kept.size)


def pooled(states: np.ndarray, is_real: np.ndarray) -> np.ndarray:
    """Each sentence's embedding: the mean over its tokens, scaled to length 1."""
    sums = np.where(is_real[..., None], states, 0).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def allowed_bytes(path: Path) -> int:
    model_bytes = sum(each.stat().st_size for each in path.parent.glob(f"{path.name}*"))
    return MEMORY_PER_MODEL_BYTE * model_bytes + MEMORY_ALLOWANCE_BYTES


def missed_targets(path: Path, run: Run, agreement: Agreement, is_float32: bool) -> list[str]:
    """The bound on the error holds only where both sides work in float32. NaN misses it."""
    is_met = {
        "error": agreement.error <= (MOST_FLOAT32_ERROR if is_float32 else np.inf),
        "cosine": agreement.cosine is None or agreement.cosine > LEAST_COSINE,
        "predictions": agreement.kept == agreement.predictions,
        "memory": run.peak_bytes < allowed_bytes(path),
    }
    return [target for target, met in is_met.items() if not met]


def compare(path: Path, dtype: str, ipus: int, expected: Run) -> bool:
    """Print the row of one run, and return whether it met every target."""
    try:
        run = in_own_process(run_tileflow, path, expected.name, dtype, ipus)
    except Exception as error:
        print(f"{path.stem:<26} {dtype:<8} {type(error).__name__}: {error}", flush=True)
        return False
    agreement = Agreement.of(path, run, expected)
    is_float32 = dtype == "float32" and expected.values.dtype == np.float32
    missed = missed_targets(path, run, agreement, is_float32)
    cells = (
        f"{agreement.error:.1e}",
        "" if agreement.cosine is None else f"{agreement.cosine:.6f}",
        f"{agreement.kept}/{agreement.predictions}" if agreement.predictions else "",
        f"{run.seconds:.1f}",
        f"{expected.seconds:.4f}",
        f"{run.peak_bytes / 1e9:.2f}",
        f"{allowed_bytes(path) / 1e9:.2f}",
    )
    print(ROW.format(path.stem, dtype, *cells, ", ".join(missed)), flush=True)
    return not missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("prefixes", nargs="*", help="of the models to run; by default all")
    parser.add_argument("--dtype", choices=DTYPES, help="by default both")
    parser.add_argument("--ipus", type=int, default=1)
    arguments = parser.parse_args()
    paths = sorted(arguments.folder.glob("*.onnx"))
    paths = [path for path in paths if path.name.startswith(tuple(arguments.prefixes or [""]))]
    if not paths:
        parser.error(f"{arguments.folder} has no such models; export.py writes them")

    titles = "error", "cosine", "top kept", "seconds", "ORT's", "GB", "limit", "missed"
    print(ROW.format("model", "dtype", *titles))
    are_met = []
    for path in paths:
        try:
            expected = in_own_process(run_onnx_runtime, path)
        except Exception as error:
            print(f"{path.stem:<26} ONNX Runtime cannot run it: {error}", flush=True)
            are_met.append(False)
            continue
        for dtype in [arguments.dtype] if arguments.dtype else DTYPES:
            are_met.append(compare(path, dtype, arguments.ipus, expected))
    sys.exit(0 if all(are_met) else 1)


if __name__ == "__main__":
    main()
