"""A progress bar on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nrd_pyro.search.watch import Progress


@contextmanager
def progress_bar(shown: bool | None) -> Iterator[Callable[[Progress], None] | None]:
    """None shows it on a terminal only."""
    if not (sys.stderr.isatty() if shown is None else shown):
        yield None
        return
    from rich import console, progress

    columns = (
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}"),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task("starting", total=1.0)

        def listen(now: Progress) -> None:
            words = now.structure
            if now.score:
                word = "bound" if now.score.is_bound else "estimate"
                words += f", {word} {now.score.total:.1f} (standard units)"
            bar.update(task, completed=now.done, description=words)

        yield listen
