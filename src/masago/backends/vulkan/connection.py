"""A logical device: the objects that it owns, and the one queue that orders all of masago's work on it."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter
from typing import Any

import vulkan as vk

from masago.backends.vulkan.adapters import SIZE_CONTROL, Adapter
from masago.backends.vulkan.api import NULL, chain, check, failure, ffi, lib, new, process, strings
from masago.errors import DeviceError
from masago.ir.dtypes import FLOAT16, FLOAT64, INT64

_SLEEP_NANOSECONDS = 50_000_000  # Python sees Ctrl-C only between calls
_PORTABILITY = "VK_KHR_portability_subset"  # must be enabled wherever it is offered


class Connection:
    """Each submission has a ticket, a rising number that a timeline semaphore reaches when it has run.

    Whatever a submission will use is marked with its ticket beforehand. An interrupt can then at worst
    leave a ticket that was never submitted, and `wait` makes up for those.
    """

    def __init__(self, name: str, adapter: Adapter) -> None:
        self.name = name
        self.adapter = adapter
        self.refusal: str | None = None
        self.issued = 0  # the last ticket given out
        self.finished = 0  # the last ticket known to have run
        self._submitted = 0
        self._owned: dict[Any, str] = {}  # the name of the function that destroys each
        self.handle = _create_device(adapter)
        process.connections.append(self)
        queue = ffi.new("VkQueue *")
        lib.vkGetDeviceQueue(self.handle, adapter.queue_family, 0, queue)
        self._queue = queue[0]
        timeline = new("VkSemaphoreTypeCreateInfo", semaphoreType=vk.VK_SEMAPHORE_TYPE_TIMELINE)
        self._semaphores = self.create("Semaphore", pNext=timeline)
        self._semaphore = self._semaphores[0]
        self._signalled, self._awaited, self._reached = (ffi.new("uint64_t *") for _ in range(3))
        self._signal = new(
            "VkTimelineSemaphoreSubmitInfo",
            signalSemaphoreValueCount=1,
            pSignalSemaphoreValues=self._signalled,
        )
        self._wait = new(
            "VkSemaphoreWaitInfo", semaphoreCount=1, pSemaphores=self._semaphores, pValues=self._awaited
        )

    def require_usable(self) -> None:
        if self.refusal:
            raise DeviceError(self.refusal)

    def check(self, status: int) -> None:
        if status == vk.VK_ERROR_DEVICE_LOST:
            self.refusal = (
                f"{self.name} was lost, and its arrays with it: the driver reset the GPU, perhaps because "
                "a kernel ran for too long; restart the process to use it again"
            )
            raise DeviceError(self.refusal)
        if status < 0:
            raise failure(status)

    def create(self, kind: str, **fields: Any) -> Any:
        """As `own`, for an object that `vkCreate<kind>` makes from these fields."""
        info = new(f"Vk{kind}CreateInfo", **fields)
        return self.own(kind, getattr(lib, f"vkCreate{kind}"), f"vkDestroy{kind}", info)

    def own(self, kind: str, maker: Callable[..., int], destroyer: str, *arguments: Any) -> Any:
        """A pointer to the handle of a new object, which lasts until `destroy` or `close`."""
        pointer = ffi.new(f"Vk{kind} *")
        # Noted first, so that an interrupt cannot leak the object. Destroying a null handle does nothing.
        self._owned[pointer] = destroyer
        if (status := maker(self.handle, *arguments, NULL, pointer)) < 0:
            del self._owned[pointer]
            self.check(status)
        return pointer

    def destroy(self, pointer: Any) -> None:
        getattr(lib, self._owned.pop(pointer))(self.handle, pointer[0], NULL)

    def submission(self, *commands: Any) -> Any:
        """What `submit` takes to run these command buffers, as often as wanted."""
        return new(
            "VkSubmitInfo",
            pNext=self._signal,
            commandBufferCount=len(commands),
            pCommandBuffers=ffi.new("VkCommandBuffer[]", commands),
            signalSemaphoreCount=1,
            pSignalSemaphores=self._semaphores,
        )

    def submit(self, submission: Any) -> None:
        self._signalled[0] = self.issued = self.issued + 1
        if status := lib.vkQueueSubmit(self._queue, 1, submission, NULL):
            self.check(status)
        self._submitted = self.issued

    def has_finished(self, ticket: int) -> bool:
        if ticket > self.finished:
            if status := lib.vkGetSemaphoreCounterValue(self.handle, self._semaphore, self._reached):
                self.check(status)
            reached = self._reached[0]
            if reached > self.issued:  # some drivers release all waiters in this way after a reset
                self.check(vk.VK_ERROR_DEVICE_LOST)
            self.finished = reached
        return ticket <= self.finished

    def wait(self, ticket: int) -> None:
        while self._submitted < ticket:
            self.submit(self.submission())
        # A sleeping thread takes longer to wake than a short kernel takes to run.
        deadline = perf_counter() + self.adapter.kind.poll_seconds
        while not self.has_finished(ticket):
            if perf_counter() >= deadline:
                self._awaited[0] = ticket
                self.check(lib.vkWaitSemaphores(self.handle, self._wait, _SLEEP_NANOSECONDS))

    def close(self) -> None:
        """Destroys everything, once queued work has run or the device is lost."""
        self.refusal = self.refusal or f"{self.name} has been closed"
        if self in process.connections:
            process.connections.remove(self)
        if self._submitted > self.finished:
            self._awaited[0] = self._submitted
            while lib.vkWaitSemaphores(self.handle, self._wait, _SLEEP_NANOSECONDS) == vk.VK_TIMEOUT:
                pass
        lib.vkDeviceWaitIdle(self.handle)
        for pointer in reversed(list(self._owned)):
            self.destroy(pointer)
        lib.vkDestroyDevice(self.handle, NULL)


def _create_device(adapter: Adapter) -> Any:
    """Enables only what the profile has, so that the validation layers object to anything beyond it."""
    target = adapter.profile.target
    wide = {"shaderInt64": INT64 in target.dtypes, "shaderFloat64": FLOAT64 in target.dtypes}
    narrow = target.narrow_storage
    features = [
        new("VkPhysicalDeviceFeatures2", features=wide),
        new("VkPhysicalDeviceVulkan11Features", storageBuffer16BitAccess=narrow),
        new(
            "VkPhysicalDeviceVulkan12Features",
            storageBuffer8BitAccess=narrow,
            shaderFloat16=any(dtype is FLOAT16 for _, dtype in target.exact),
            timelineSemaphore=True,
        ),
    ]
    wanted = {_PORTABILITY}
    if target.shuffles:
        wanted.add(SIZE_CONTROL)
        features.append(
            new("VkPhysicalDeviceSubgroupSizeControlFeatures", subgroupSizeControl=1, computeFullSubgroups=1)
        )
    extensions = sorted(wanted & adapter.extensions)
    queue = new(
        "VkDeviceQueueCreateInfo",
        queueFamilyIndex=adapter.queue_family,
        queueCount=1,
        pQueuePriorities=ffi.new("float *", 1.0),
    )
    info = new(
        "VkDeviceCreateInfo",
        pNext=chain(*features),
        queueCreateInfoCount=1,
        pQueueCreateInfos=queue,
        enabledExtensionCount=len(extensions),
        ppEnabledExtensionNames=strings(extensions),
    )
    device = ffi.new("VkDevice *")
    check(lib.vkCreateDevice(adapter.handle, info, NULL, device))
    return device[0]
