"""Draws the comparison with nginx and HAProxy as an SVG bar chart."""

from html import escape

COLOURS = {"Fissile": "#d9480f", "nginx": "#868e96", "HAProxy": "#ced4da"}
LEFT, UNIT, BAR, GAP, TOP = 170, 220, 12, 8, 56


def draw(rows: dict[str, dict[str, float]]) -> str:
    """`rows` gives, for each workload, Fissile's requests per CPU-second as a multiple of each peer's."""
    shapes = ['<text x="12" y="22" font-weight="bold">Requests per CPU-second, relative to the better peer</text>']
    for at, (name, colour) in enumerate(COLOURS.items()):
        x = LEFT + at * 90
        shapes.append(
            f'<rect x="{x}" y="33" width="10" height="10" fill="{colour}"/><text x="{x + 15}" y="42">{name}</text>'
        )
    y, widest = TOP, 1.0
    for workload, ratios in rows.items():
        ours = min(ratios.values())
        shapes.append(f'<text x="{LEFT - 8}" y="{y + 20}" text-anchor="end">{escape(workload)}</text>')
        for name, value in {"Fissile": ours, **{peer: ours / ratio for peer, ratio in ratios.items()}}.items():
            width, widest = round(value * UNIT), max(widest, value)
            shapes.append(f'<rect x="{LEFT}" y="{y}" width="{width}" height="{BAR - 2}" fill="{COLOURS[name]}"/>')
            shapes.append(f'<text x="{LEFT + width + 5}" y="{y + 9}" font-size="11">{value:.2f}</text>')
            y += BAR
        y += GAP
    size = f'width="{round(LEFT + widest * UNIT + 50)}" height="{y}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#212529">'
    return "\n".join([start, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])
