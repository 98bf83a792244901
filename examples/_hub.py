"""Fetching a model's files from the Hugging Face Hub."""

import logging


class Unavailable(Exception):
    """The file is neither cached nor within reach. The message is one line."""


def fetch(repo: str, filename: str) -> str:
    """The local path of a file of a model, downloaded the first time."""
    # The client takes 20 MiB, which a run on local files need not spend.
    from huggingface_hub import (
        get_hf_file_metadata,
        hf_hub_download,
        hf_hub_url,
        try_to_load_from_cache,
    )

    cached = try_to_load_from_cache(repo, filename)
    if isinstance(cached, str):
        return cached
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        # A download retries for a long time when there is no network, so ask once first.
        get_hf_file_metadata(hf_hub_url(repo, filename), timeout=10)
        return str(hf_hub_download(repo, filename))
    except Exception as error:  # The classes depend on the HTTP library that the client uses.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise Unavailable(f"Could not fetch {repo}: {cause}") from error
