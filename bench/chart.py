"""Draws the ratios of compare.py as an SVG bar chart."""

from xml.sax.saxutils import escape

SERIES = {"Eager against PyTorch": "#9ecae1", "Compiled against the best peer": "#08519c"}
LEFT, WIDTH, TOP, ROW = 90, 520, 40, 36


def draw(ratios: dict[str, tuple[float, float]]) -> str:
    scale = WIDTH / max(2, *map(max, ratios.values()))
    bottom = TOP + ROW * len(ratios)
    parts = ['<rect width="100%" height="100%" fill="white"/>']

    def text(x: float, y: float, words: str, anchor: str = "start") -> None:
        parts.append(f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>')

    def bar(x: float, y: float, length: float, colour: str, label: str) -> None:
        parts.append(f'<rect x="{x:.0f}" y="{y:.0f}" width="{length:.0f}" height="13" fill="{colour}"/>')
        text(x + length + 5, y + 11, label)

    for times in (1, 2):
        parts.append(f'<path d="M{LEFT + times * scale:.0f} {TOP - 5}V{bottom}" stroke="#ccc"/>')
        text(LEFT + times * scale, bottom + 14, f"{times}× as fast", "middle")
    for series, (title, colour) in enumerate(SERIES.items()):
        bar(LEFT + 200 * series, 10, 13, colour, title)
        for row, pair in enumerate(ratios.values()):
            bar(LEFT, TOP + ROW * row + 14 * series, pair[series] * scale, colour, f"{pair[series]:.2f}")
    for row, name in enumerate(ratios):
        text(LEFT - 8, TOP + ROW * row + 18, name, "end")
    size = f'width="{LEFT + WIDTH + 50}" height="{bottom + 24}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])
