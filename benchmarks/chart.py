"""Draws how many times better Klamm is in each row, on a logarithmic axis."""

import math
import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

TICKS = (0.5, 1, 2, 4, 8, 16)
LOWEST, HIGHEST = 0.35, 22
LEFT, WIDTH, TOP, STEP = 500, 420, 56, 17
MET, MISSED = "#2b7bba", "#e08214"
LEGEND = "Times better than the peer. Blue meets the target (◆), orange misses it; a line spans the rounds."


def position(ratio):
    share = math.log(min(max(ratio, LOWEST), HIGHEST) / LOWEST) / math.log(HIGHEST / LOWEST)
    return round(LEFT + WIDTH * share)


def draw(rows):
    bottom = TOP + STEP * len(rows)
    size = {"width": str(LEFT + WIDTH + 50), "height": str(bottom + 6)}
    svg = Element("svg", size, xmlns="http://www.w3.org/2000/svg", style="font: 12px sans-serif")

    def add(tag, text=None, **attributes):
        SubElement(svg, tag, {k.replace("_", "-"): str(v) for k, v in attributes.items()}).text = text

    add("rect", **size, fill="white")
    add("text", LEGEND, x=LEFT + WIDTH + 44, y=18, text_anchor="end")
    for tick in TICKS:
        x = position(tick)
        add("text", f"{tick:g}", x=x, y=TOP - 16, text_anchor="middle")
        add("line", x1=x, x2=x, y1=TOP - 10, y2=bottom, stroke="black" if tick == 1 else "#ddd")
    for number, row in enumerate(rows):
        y, even = TOP + STEP * number, position(1)
        texts = re.findall(r"[\d.,]+", row["Times better"])
        ratio, *span = (position(float(text.replace(",", ""))) for text in texts)
        target, verdict = row["Target"].split(": ")
        label = f"{row['Workload'].rpartition(' (')[0]}: {row['Peer is']}".replace("`", "")
        add("text", label, x=LEFT - 8, y=y + 4, text_anchor="end")
        colour = MET if verdict == "met" else MISSED
        add("rect", x=min(even, ratio), y=y - 6, width=abs(ratio - even), height=12, fill=colour)
        if span:
            add("line", x1=span[0], x2=span[1], y1=y, y2=y, stroke="#333")
        add("path", d=f"M{position(float(target))} {y - 5}l4 5l-4 5l-4 -5z")
        add("text", texts[0], x=LEFT + WIDTH + 44, y=y + 4, text_anchor="end")
    indent(svg, "")
    return tostring(svg, encoding="unicode") + "\n"
