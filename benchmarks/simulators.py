"""Standard test functions. Each takes rows in the unit cube."""

import numpy as np

PI = np.pi


def _span(u: np.ndarray, low: list[float], high: list[float]) -> np.ndarray:
    return (np.array(low) + u * (np.array(high) - low)).T


def branin(u: np.ndarray) -> np.ndarray:
    a, b = _span(u, [-5, 0], [10, 15])
    valley = b - 5.1 * a**2 / (4 * PI**2) + 5 * a / PI - 6
    return valley**2 + 10 * (1 - 1 / (8 * PI)) * np.cos(a) + 10


def _hartmann(u: np.ndarray, steepness: list, centres: list) -> np.ndarray:
    distances = (np.array(steepness) * (u[:, None] - 1e-4 * np.array(centres)) ** 2).sum(2)
    return -np.exp(-distances) @ [1, 1.2, 3, 3.2]


def hartmann3(u: np.ndarray) -> np.ndarray:
    """Any inputs past the third are idle."""
    centres = [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]]
    return _hartmann(u[:, :3], [[3, 10, 30], [0.1, 10, 35]] * 2, centres)


def hartmann6(u: np.ndarray) -> np.ndarray:
    steepness = [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
    centres = [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
    return _hartmann(u, steepness, centres)


def ishigami(u: np.ndarray) -> np.ndarray:
    a, b, c = _span(u, [-PI] * 3, [PI] * 3)
    return np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2


def borehole(u: np.ndarray) -> np.ndarray:
    radius, influence, upper, upper_head, lower, lower_head, length, conductivity = _span(
        u,
        [0.05, 100, 63070, 990, 63.1, 700, 1120, 9855],
        [0.15, 5e4, 115600, 1110, 116, 820, 1680, 12045],
    )
    log_ratio = np.log(influence / radius)
    resistance = 1 + 2 * length * upper / (log_ratio * radius**2 * conductivity) + upper / lower
    return 2 * PI * upper * (upper_head - lower_head) / (log_ratio * resistance)


def piston(u: np.ndarray) -> np.ndarray:
    mass, area, first_volume, spring, pressure, ambient, gas = _span(
        u, [30, 0.005, 0.002, 1e3, 9e4, 290, 340], [60, 0.02, 0.01, 5e3, 11e4, 296, 360]
    )
    force = pressure * area + 19.62 * mass - spring * first_volume / area
    energy = pressure * first_volume * ambient / gas
    volume = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * energy) - force)
    return 2 * PI * np.sqrt(mass / (spring + area**2 * energy / volume**2))


def wing(u: np.ndarray) -> np.ndarray:
    area, fuel, aspect, sweep, pressure, taper, thickness, load, gross, paint = _span(
        u,
        [150, 220, 6, -10, 16, 0.5, 0.08, 2.5, 1700, 0.025],
        [200, 300, 10, 10, 45, 1, 0.18, 6, 2500, 0.08],
    )
    cosine = np.cos(np.radians(sweep))
    shape = (aspect / cosine**2) ** 0.6 * taper**0.04 * (100 * thickness / cosine) ** -0.3
    return (
        0.036 * area**0.758 * fuel**0.0035 * pressure**0.006 * shape * (load * gross) ** 0.49
        + area * paint
    )


def friedman(u: np.ndarray) -> np.ndarray:
    return (
        10 * np.sin(PI * u[:, 0] * u[:, 1]) + 20 * (u[:, 2] - 0.5) ** 2 + 10 * u[:, 3] + 5 * u[:, 4]
    )


# The function, its inputs, the runs, and the noise's sd over the function's.
PROBLEMS = {
    "Branin, 20 runs": (branin, 2, 20, 0),
    "Hartmann-3, 30": (hartmann3, 3, 30, 0),
    "Ishigami, 60": (ishigami, 3, 60, 0),
    "borehole, 40": (borehole, 8, 40, 0),
    "piston, 30": (piston, 7, 30, 0),
    "piston, 100": (piston, 7, 100, 0),
    "wing, 40": (wing, 10, 40, 0),
    "Friedman, 60": (friedman, 10, 60, 0),
    "Friedman, 60, noisy": (friedman, 10, 60, 0.2),
    "Branin, 30, noisy": (branin, 2, 30, 0.1),
}
