"""The cell magic %%gpuproc."""

from __future__ import annotations

import ast
import sys
from typing import Any

from ._run import watch


def load_ipython_extension(shell: Any) -> None:
    """Adds %%gpuproc to an IPython shell. Importing gpuproc there does so too."""

    def gpuproc(line: str, cell: str) -> object:
        """Runs the cell and shows its GPU report. `%%gpuproc run` also makes the run a variable, for run.step()."""
        from IPython.core.error import UsageError
        from IPython.display import display

        name = line.strip()
        if name and not name.isidentifier():
            raise UsageError("%%gpuproc takes at most a variable's name, as in `%%gpuproc run`")
        source = shell.transform_cell(cell)
        filename = shell.compile.cache(source)  # Tracebacks then show the cell's lines.
        tree = shell.compile.ast_parse(source, filename)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        run = watch()
        if name:
            shell.user_ns[name] = run
        try:
            with run:
                exec(shell.compile(tree, filename, "exec"), shell.user_global_ns, shell.user_ns)
                return last and eval(shell.compile(ast.Expression(last.value), filename, "eval"), shell.user_global_ns, shell.user_ns)
        finally:
            if run.report is not None:
                display(run)

    shell.register_magic_function(gpuproc, "cell")


def register_if_in_ipython() -> None:
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    shell = get_ipython() if get_ipython else None
    if shell is not None:
        load_ipython_extension(shell)
