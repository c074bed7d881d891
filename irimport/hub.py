"""Files on the Hugging Face hub, which are named `hf://[type/]owner/repo[@revision]/path`."""

from __future__ import annotations

import os
import posixpath
import re
from pathlib import Path
from types import ModuleType

import attrs

from irimport.ir.errors import FileError
from irimport.ir.quotes import printable, quoted

_SCHEME = re.compile(r"hf:[/\\]+")  # A `Path` makes one slash of the two.


@attrs.frozen
class HubFile:
    """A file of a repository, at a branch, tag or commit, or else on the main branch."""

    repo: str
    path: str
    revision: str | None
    repo_type: str = "model"

    def beside(self, location: str) -> HubFile:
        """The file at a relative `location`, which must lie in this one's folder or below it."""
        relative = posixpath.normpath(location)
        if relative.startswith("/") or relative.split("/")[0] == ".." or "\\" in relative:
            raise FileError(f"{self}: external data {quoted(location)} lies outside its folder")
        return attrs.evolve(self, path=posixpath.join(posixpath.dirname(self.path), relative))

    def download(self) -> Path:
        """The file in the hub's cache, fetched unless it is current. A terminal shows progress."""
        fetch = _library(str(self)).hf_hub_download
        try:
            return Path(
                fetch(self.repo, self.path, revision=self.revision, repo_type=self.repo_type)
            )
        except Exception as error:  # They come from the hub's library, and from its HTTP client.
            cause = printable(" ".join(str(error).split()))[:400]
            raise FileError(f"{self}: cannot be downloaded: {cause}") from error

    def __str__(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        prefix = "" if self.repo_type == "model" else f"{self.repo_type}s/"
        return printable(f"hf://{prefix}{self.repo}{revision}/{self.path}")


def hub_file(source: str | os.PathLike[str]) -> HubFile | None:
    """The file that `source` names on the hub; None if it is a local path."""
    text = os.fspath(source)
    if (scheme := _SCHEME.match(text)) is None:
        return None
    address = "hf://" + text[scheme.end() :].replace("\\", "/")
    advice = "Write it like hf://owner/repo/onnx/model.onnx"
    try:
        uri = _library(address).parse_hf_uri(address)
    except ValueError as error:
        cause = printable(str(getattr(error, "msg", error))).rstrip(".")[:400]
        raise FileError(f"{quoted(address)} names no file: {cause}. {advice}") from error
    if uri.type == "bucket":
        raise FileError(f"{quoted(address)} is in a bucket, not a repository. Download it first")
    if not uri.path_in_repo:
        raise FileError(f"{quoted(address)} names no file. {advice}")
    return HubFile(uri.id, uri.path_in_repo, uri.revision, uri.type)


def _library(address: str) -> ModuleType:
    needs = f'{printable(address)}: the hub needs: pip install "irimport[hub]"'
    try:
        import huggingface_hub
    except ImportError as error:
        raise FileError(needs) from error
    if not hasattr(huggingface_hub, "parse_hf_uri"):  # Another package brought an old release.
        raise FileError(needs)
    return huggingface_hub
