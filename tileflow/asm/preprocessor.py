"""The C preprocessor: pcpp, held to what `gcc -E -x assembler-with-cpp` does."""

import copy
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice, takewhile
from pathlib import Path
from typing import Any

from pcpp import Action, OutputDirective, Preprocessor

from tileflow.asm import conditions
from tileflow.asm.sources import MAX_DEPTH, AssemblyError, Notes, Statement, Where, split
from tileflow.errors import TileflowError, reading

HEADERS = Path(__file__).with_name("headers")
MAX_BYTES = 2**21  # of a file with all that it includes
MAX_INCLUDES = 1000
MAX_TOKENS = 100_000  # that the preprocessor's macros make

# To C, a number runs on through letters and dots, so the `b` of `1b` or `0b10` is no macro.
_NUMBER = re.compile(r"\d(?:[eEpP][-+]|[\w.])*")
# pcpp would end a line at each of these, even in a comment. Each becomes a space.
_FALSE_LINE_ENDS = dict.fromkeys(map(ord, "\v\f\x1c\x1d\x1e\x85\u2028\u2029"), " ")
_UNSUPPORTED = ("include_next", "import", "embed")


def preprocess(
    path: Path, include: Sequence[Path], defines: Mapping[str, Any], notes: Notes
) -> list[Statement]:
    cpp = _Preprocessor(Where(str(path), 1), notes)
    cpp.temp_path, cpp.path = [str(path.parent)], [*map(str, [*include, HEADERS])]
    text = cpp.read(path)
    try:
        for name, value in defines.items():
            cpp.define(f"{name} {int(value) if isinstance(value, bool) else value}")
        tokens = [*cpp.parsegen(text, str(path), str(path))]
    except AssemblyError:
        raise
    except TileflowError as error:
        raise AssemblyError.at(cpp.where, error) from None
    except Exception:  # pcpp takes its directives to be well formed
        raise AssemblyError.at(cpp.where, "the preprocessor cannot make sense of this") from None
    statements: list[Statement] = []
    for _, run in groupby(tokens, lambda token: token.value == "\n"):
        line = [*run]
        text = "".join(token.value for token in line)
        statements += split(text, Where(line[0].source, line[0].lineno))
    return statements


class _Lexer:
    """pcpp's lexer, but with each number as one token."""

    def __init__(self, lexer: Any) -> None:
        self._lexer = lexer

    def clone(self) -> "_Lexer":
        return _Lexer(self._lexer.clone())

    def input(self, text: str) -> None:
        self._lexer.input(text.replace("\0", ""))
        self._lexer.lineno = 1

    def token(self) -> Any:
        token = self._lexer.token()
        if token and (number := _NUMBER.match(self._lexer.lexdata, token.lexpos)):
            token.value, self._lexer.lexpos = number[0], number.end()
        return token


class _Preprocessor(Preprocessor):
    def __init__(self, where: Where, notes: Notes) -> None:
        self.where, self._notes = where, notes
        self._bytes = self._tokens = self._depth = 0
        self._is_in_condition = False
        super().__init__()
        self.lexer: Any = _Lexer(self.lexer)
        self.rewrite_paths: list[Any] = []

    def read(self, path: Path) -> str:
        with reading(path), path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        self._bytes += len(content)
        if self._bytes > MAX_BYTES:
            raise TileflowError(f"{path} takes the source past the limit of {MAX_BYTES:,} bytes")
        if b"\0" in content:
            where = Where(str(path), 1 + content.count(b"\n", 0, content.index(b"\0")))
            raise AssemblyError.at(where, "there is a NUL byte, as in UTF-16; save it as UTF-8")
        text = content.decode("utf-8-sig", "replace").translate(_FALSE_LINE_ENDS)
        # pcpp always replaces trigraphs such as `??/`. A NUL, which the lexer drops, hides them.
        return text.replace("?", "?\0")

    def group_lines(self, text: str, source: str) -> Iterator[list[Any]]:
        """pcpp predates `#elifdef X` and `#elifndef X`, so they are spelt out with `defined`."""
        for line in super().group_lines(text, source):
            words = [token for token in line if token.type not in (*self.t_WS, *self.t_COMMENT)]
            start = "".join(token.value for token in words[:2])
            if start in ("#elifdef", "#elifndef") and len(words) > 2:
                words[1].value = "elif"
                test = self.tokenize("defined " if start == "#elifdef" else "!defined ")
                name = line.index(words[2])
                line[name:name] = test
            yield line

    def undef(self, tokens: Any) -> None:
        """A header whose guard is no longer defined can be included again."""
        super().undef(tokens)
        for path, guard in list(self.include_once.items()):
            if guard is not None and guard not in self.macros:
                del self.include_once[path]

    def evalexpr(self, tokens: list[Any]) -> tuple[bool, None]:
        self._is_in_condition = True
        expanded = self._expand(list(tokens), ())
        self._is_in_condition = False
        words = [token.value for token in expanded if token.value.strip()]
        try:
            return conditions.holds(words), None
        except ValueError as error:
            raise AssemblyError.at(self.where, error) from None

    def _with_queries_answered(self, tokens: list[Any]) -> list[Any]:
        """`defined` and `__has_include` become 1 or 0, before their operands can be expanded."""
        queries = {"defined": self._is_defined, "__has_include": self._has_include}
        answered: list[Any] = []
        words = (token for token in tokens if token.value.strip())
        for token in words:
            if query := queries.get(token.value):
                answer = query(word.value for word in words)
                token = copy.copy(token)
                token.type, token.value = self.t_INTEGER, str(int(answer))
            answered.append(token)
        return answered

    def _is_defined(self, words: Iterator[str]) -> bool:
        """This takes `X` or `(X)` from the words."""
        operand = [*islice(words, 1)]
        if operand == ["("]:
            operand = [*islice(words, 2)]
            operand = operand[:1] if operand[1:] == [")"] else []
        if not operand or not operand[0].isidentifier():
            raise TileflowError("defined needs the name of a macro after it")
        return operand[0] in self.macros

    def _has_include(self, words: Iterator[str]) -> bool:
        """This takes `("FILE")` or `(<FILE>)` from the words."""
        operand = "".join(takewhile(lambda word: word != ")", words))
        if not (header := re.fullmatch(r'\((?:"(.+)"|<(.+)>)', operand)):
            raise TileflowError('__has_include needs ("FILE") or (<FILE>) after it')
        quoted, bracketed = header.groups()
        folders = [*self.temp_path, *self.path] if quoted else self.path
        return any(Path(folder, quoted or bracketed).is_file() for folder in folders)

    def on_file_open(self, is_system_include: bool, path: str) -> io.StringIO:
        if not Path(path).is_file():
            raise FileNotFoundError(path)
        if self.include_depth > MAX_DEPTH or len(self.include_times) > MAX_INCLUDES:
            raise TileflowError(f"more than {MAX_INCLUDES:,} includes, or {MAX_DEPTH} deep")
        return io.StringIO(self.read(Path(path)))

    def on_include_not_found(self, is_malformed: bool, is_system: bool, _: str, name: str) -> None:
        raise TileflowError(f"cannot find {name} to include; give its folder with -I or include=")

    def on_error(self, file: str, line: int, message: str) -> None:
        raise AssemblyError.at(Where(file, line) if line else self.where, message)

    def on_directive_handle(self, directive: Any, *_: Any) -> bool:
        self.where = Where(directive.source, directive.lineno)
        return True

    def on_directive_unknown(self, directive: Any, words: list[Any], *_: Any) -> None:
        text = f"#{directive.value} " + "".join(word.value for word in words)
        if directive.value == "error":
            raise TileflowError(text)
        if directive.value in _UNSUPPORTED and words and words[0].value.startswith(('"', "<")):
            raise TileflowError(f"#{directive.value} is not supported; use #include")
        if directive.value == "warning":
            self._notes.add(self.where, text)
        raise OutputDirective(Action.IgnoreAndRemove)  # to the assembler, it is a comment

    def expand_macros(self, tokens: list[Any], expanding_from: Sequence[str] = ()) -> list[Any]:
        """pcpp splices each expansion into the list, which is slow unless it gets short ones."""
        if self._depth:
            return self._expand(tokens, expanding_from)
        expanded, start, nesting = [], 0, 0
        for k, token in enumerate(tokens, start=1):
            nesting += (token.value == "(") - (token.value == ")")
            if k == len(tokens) or (token.value == "\n" and nesting <= 0):
                if tokens[start].source:
                    self.where = Where(tokens[start].source, tokens[start].lineno)
                expanded += self._expand(tokens[start:k], expanding_from)
                start, nesting = k, 0
        return expanded

    def _expand(self, tokens: list[Any], expanding_from: Sequence[str]) -> list[Any]:
        self._tokens += (1 + len(tokens)) * bool(self._depth)
        if self._tokens > MAX_TOKENS or self._depth > MAX_DEPTH:
            raise TileflowError(f"#defines expand past {MAX_TOKENS:,} tokens, or {MAX_DEPTH} deep")
        if self._is_in_condition:  # A macro's replacement may have a `defined` of its own.
            tokens = self._with_queries_answered(tokens)
        self._depth += 1
        tokens = super().expand_macros(tokens, [*expanding_from])
        self._depth -= 1
        return tokens
