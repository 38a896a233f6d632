import pytest

from tileflow import asm


@pytest.fixture
def assemble(tmp_path, monkeypatch):
    """Assemble and link some texts, as the files 0.S, 1.S and so on."""
    monkeypatch.chdir(tmp_path)

    def assemble(*texts, **options):
        for k, text in enumerate(texts):
            (tmp_path / f"{k}.S").write_text(text, "utf-8", newline="")
        return asm.assemble([f"{k}.S" for k in range(len(texts))], **options)

    return assemble
