"""A model on the Hugging Face Hub. Only its config and its safetensors headers are fetched."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gemmpick.core.errors import InputError
from gemmpick.workloads.model_config import headers
from gemmpick.workloads.text import check_limit

_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE = re.compile(r"\.(jsonl?|[ct]sv|txt|log|gz|sh|ya?ml|md|html|parquet|safetensors)$", re.I)


def is_id(path: Path) -> bool:
    """A mistyped path is not to be sent to the hub, so an id starts in no folder that exists."""
    name = str(path)
    return bool(_ID.fullmatch(name)) and not (_FILE.search(name) or os.path.lexists(path.parent))


def config_file(model: str) -> Path:
    """In huggingface_hub's cache, with ModelOpt's file beside it if the model has one."""
    from huggingface_hub import errors, hf_hub_download

    with _as_input_errors(f"{model} is no file or folder, and the hub did not give its config"):
        try:
            config = hf_hub_download(model, "config.json")
        except errors.LocalEntryNotFoundError:
            raise
        except errors.EntryNotFoundError:
            return Path(hf_hub_download(model, "model_index.json"))  # a diffusers pipeline's
        with suppress(errors.EntryNotFoundError):
            hf_hub_download(model, "hf_quant_config.json")
    return Path(config)


def tensors_of(model: str) -> headers.Tensors:
    from huggingface_hub import errors, get_safetensors_metadata

    with _as_input_errors("the hub did not give the safetensors headers"):
        try:
            files = get_safetensors_metadata(model).files_metadata.values()
        except errors.NotASafetensorsRepoError:
            return {}
    stored = {name: tensor for file in files for name, tensor in file.tensors.items()}
    check_limit(len(stored), headers.MAX_TENSORS, "tensors in a checkpoint")
    return {name: headers.checked(name, x.dtype, x.shape) for name, x in stored.items()}


@contextmanager
def _as_input_errors(failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # whose classes follow the version's HTTP client
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"{failure}: {cause[:500]}") from None
