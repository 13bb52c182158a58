"""The colours of still pictures. `widgets/static/theme.css` gives live ones the same names.

The hues are Okabe and Ito's, which readers with the common kinds of colour blindness can tell
apart. Trouble is always marked by a word or a shape as well.
"""

BLUE = "#0072b2"
ORANGE = "#e69f00"
GREEN = "#009e73"
RED = "#d55e00"
PURPLE = "#cc79a7"
SKY = "#56b4e9"
YELLOW = "#f0e442"
SERIES = (BLUE, ORANGE, GREEN, PURPLE, SKY, RED)

PAPER = "#ffffff"
PANEL = "#f5f7fa"
LINE = "#c9d1db"
MUTED = "#5d6875"
INK = "#1c2430"

VALUE = BLUE
GRADIENT = "#b04a00"  # Dark enough to be read as text.
OVERFLOW = RED
UNDERFLOW = SKY


def tint(colour: str, strength: float) -> str:
    """`colour` thinned with white: 0 gives white, and 1 the colour itself."""
    channels = (round(255 + (part - 255) * strength) for part in bytes.fromhex(colour[1:]))
    return "#" + bytes(channels).hex()
