"""Runs `vllm download-kernels` in this Python's environment, if its vLLM has that command."""

import importlib.util
import sys
from pathlib import Path

spec = importlib.util.find_spec("vllm")
if spec is None or spec.origin is None:
    sys.exit("error: vLLM is not installed here")
if (Path(spec.origin).parent / "entrypoints/cli/download_kernels.py").exists():
    # The `vllm` program sets up every subcommand first, which fails where it sees no GPU.
    from argparse import Namespace

    from vllm.entrypoints.cli.download_kernels import DownloadKernelsSubcommand

    DownloadKernelsSubcommand.cmd(Namespace(dry_run=False))
