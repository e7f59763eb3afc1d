"""Progress in a notebook: a bar, and a learning curve that grows."""

import html

import numpy as np

WIDTH = 520  # the curve's sizes are in pixels
HEIGHT = 170
MARGIN = 46
MOST_POINTS = 150


class NotebookView:
    """An output area in a notebook that shows a progress bar and a learning curve, and is redrawn in place."""

    def __init__(self) -> None:
        from IPython.display import display

        self._handle = display({"text/plain": ""}, raw=True, display_id=True)

    def show(self, share: float, text: str, points: list[tuple[int, float]]) -> None:
        """Redraw the bar at `share` (0 to 1), the status `text`, and the curve of the (step, return) `points`."""
        bar = f'<progress value="{share:.3f}" style="width:{WIDTH}px"></progress><br>{html.escape(text)}<br>'
        self._handle.update({"text/html": bar + learning_curve_svg(points), "text/plain": text}, raw=True)


def learning_curve_svg(points: list[tuple[int, float]]) -> str:
    """An SVG of return against step, with neighbouring episodes averaged."""
    if len(points) < 2:
        return ""
    means = np.array([part.mean(axis=0) for part in np.array_split(np.array(points), min(len(points), MOST_POINTS))])
    low = means.min(axis=0)
    high = means.max(axis=0)
    x, y = ((means - low) / np.maximum(high - low, 1e-9)).T
    line = " ".join(
        f"{MARGIN + a * (WIDTH - MARGIN):.1f},{5 + (1 - b) * (HEIGHT - 25):.1f}" for a, b in zip(x, y, strict=True)
    )
    labels = [
        (MARGIN - 5, 12, "end", f"{high[1]:.4g}"),
        (MARGIN - 5, HEIGHT - 20, "end", f"{low[1]:.4g}"),
        (WIDTH, HEIGHT - 3, "end", f"return, up to step {points[-1][0]:,}"),
    ]
    texts = "".join(f'<text x="{a}" y="{b}" text-anchor="{anchor}">{text}</text>' for a, b, anchor, text in labels)
    return (
        f'<svg width="{WIDTH}" height="{HEIGHT}" font-size="11" fill="currentColor">{texts}'
        f'<polyline points="{line}" fill="none" stroke="#0072b2" stroke-width="1.5"/></svg>'
    )
