"""The README's chart: for each program, one bar for each loader, scaled to the first."""

from html import escape

from .tables import amount

COLOURS = ["#8c959f", "#0b4a8f", "#9cc7f0", "#3d8bdb"]
COLUMNS, MARGIN, TOP = 3, 20, 84
PANEL_WIDTH, PANEL_HEIGHT = 280, 124
BAR_PITCH, LONGEST_BAR = 21, 170


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="16" rx="2" fill="{colour}"/>'


def panel(x: float, y: float, name: str, milliseconds: list[float]) -> list[str]:
    elements = [text(x, y + 12, name, 'font-weight="bold" font-size="14"')]
    for row, (value, colour) in enumerate(zip(milliseconds, COLOURS, strict=True)):
        top, width = y + 20 + row * BAR_PITCH, LONGEST_BAR * value / max(milliseconds)
        label = f"{amount(value)} ms" + (f" ({milliseconds[0] / value:.1f}x)" if row else "")
        elements += [bar(x, top, width, colour), text(x + width + 6, top + 12, label)]
    return elements


def draw(title: str, series: list[str], figures: dict[str, list[float]]) -> str:
    width, height = COLUMNS * PANEL_WIDTH + MARGIN, TOP + -(-len(figures) // COLUMNS) * PANEL_HEIGHT
    elements = [text(MARGIN, 32, f"{title} (shorter is better)", 'font-weight="bold" font-size="17"')]
    for index, (name, colour) in enumerate(zip(series, COLOURS, strict=True)):
        elements += [bar(MARGIN + index * 150, 47, 16, colour), text(MARGIN + index * 150 + 22, 59, name)]
    for index, (name, milliseconds) in enumerate(figures.items()):
        row, column = divmod(index, COLUMNS)
        elements += panel(MARGIN + column * PANEL_WIDTH, TOP + row * PANEL_HEIGHT, name, milliseconds)
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#1f2328">'
    background = '<rect width="100%" height="100%" rx="6" fill="white"/>'
    return "\n".join([opening, f"<title>{escape(title)}</title>", background, *elements, "</svg>\n"])
