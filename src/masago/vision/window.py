"""A window on the screen, through SDL."""

from __future__ import annotations

import os
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from masago.optional import require

_INVISIBLE_DRIVERS = ("offscreen", "dummy")  # SDL falls back on these without a word
_SHARE_OF_SCREEN = 0.9


class NoScreenError(OSError):
    """There is no screen to open a window on."""


class Window:
    """It opens at the first frame's size, if that fits the screen, and scales frames to fit itself."""

    def __init__(self, title: str) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        if sys.platform == "linux" and not os.environ.keys() & {"XDG_RUNTIME_DIR", "WAYLAND_DISPLAY"}:
            os.environ.setdefault("SDL_VIDEODRIVER", "x11,kmsdrm")  # Wayland would print an error
        pygame = self._pygame = require("pygame")
        try:
            pygame.display.init()
        except pygame.error as error:
            raise NoScreenError(f"there is no screen ({error})") from None
        driver = pygame.display.get_driver()
        if driver in _INVISIBLE_DRIVERS and driver != os.environ.get("SDL_VIDEODRIVER"):
            pygame.display.quit()
            raise NoScreenError("there is no screen")
        if driver == "x11":
            # X needs no OpenGL to show pixels, and its libraries can keep a Vulkan driver from loading.
            os.environ.setdefault("SDL_FRAMEBUFFER_ACCELERATION", "0")
        self._title = title
        self._window: Any = None
        self._frame: Any = None

    def write(self, rgb: NDArray[Any], time: float) -> None:
        pygame, size = self._pygame, (rgb.shape[1], rgb.shape[0])
        self._frame = pygame.image.frombuffer(np.ascontiguousarray(rgb).data, size, "RGB")
        if self._window is None:
            screen = pygame.display.get_desktop_sizes()[0]
            scale = min(1, *(_SHARE_OF_SCREEN * room / need for room, need in zip(screen, size, strict=True)))
            self._window = pygame.Window(self._title, [max(int(n * scale), 1) for n in size], resizable=True)
        self._paint()

    def _paint(self) -> None:
        surface, frame = self._window.get_surface(), self._frame
        place = frame.get_rect().fit(surface.get_rect())
        if place.size != surface.get_size():
            surface.fill("black")
        if place.size != frame.get_size():
            frame = self._pygame.transform.smoothscale(frame, place.size)
        surface.blit(frame, place)
        self._window.flip()

    def events(self) -> list[str]:
        """The names of the keys pressed since the last call, and "quit" if the window was closed."""
        pygame, names = self._pygame, []
        for event in pygame.event.get():
            if event.type == pygame.KEYDOWN:
                names.append(pygame.key.name(event.key))
            elif event.type in (pygame.QUIT, pygame.WINDOWCLOSE):
                names.append("quit")
            elif event.type in (pygame.WINDOWEXPOSED, pygame.WINDOWSIZECHANGED) and self._window:
                self._paint()
        return names

    def close(self) -> None:
        if self._window:
            self._window.destroy()
