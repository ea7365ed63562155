"""Finds how well a plate conducts heat from its final temperatures, and saves fit_heat.png.

The gradient of the error goes back through every step of the simulation.
"""

import numpy as np
from PIL import Image

import masago as mg


@mg.jit
def simulate(plate, conductivity, steps):
    def diffuse(v):
        return v[0, 0] + conductivity * (v[-1, 0] + v[1, 0] + v[0, -1] + v[0, 1] - 4 * v[0, 0])

    for _ in range(steps):
        plate = plate.stencil(diffuse, mode="edge")
    return plate


def error(conductivity, start, measured, steps):
    return ((simulate(start, conductivity, steps) - measured) ** 2).mean()


def hot_spots(size):
    y, x = np.indices((size, size)) / size
    return ((np.hypot(y - 0.3, x - 0.3) < 0.15) | (np.hypot(y - 0.7, x - 0.6) < 0.1)).astype(np.float32)


def main(size=96, steps=150, truth=0.2, guess=0.05, rounds=12):
    start = mg.asarray(hot_spots(size))
    measured, first = simulate(start, truth, steps), simulate(start, guess, steps)
    for _ in range(rounds):
        value, slope = mg.value_and_grad(error)(guess, start, measured, steps)
        print(f"conductivity {guess:.6f}, error {value:.2e}")
        if value < 1e-12:
            break
        guess -= 2 * float(value) / slope  # to the bottom of a parabola whose least value is 0
    plates = mg.concatenate([first, simulate(start, guess, steps), measured], axis=1)
    Image.fromarray((plates * 255).astype(mg.uint8).numpy()).save("fit_heat.png")
    print("Saved the first guess, the fit and the measurement in fit_heat.png.")
    return guess


if __name__ == "__main__":
    main()
