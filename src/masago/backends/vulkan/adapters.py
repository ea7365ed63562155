"""The physical devices: what each can do, and which of them masago can use. Nothing here opens one."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import vulkan as vk

from masago.backends.vulkan.api import NO_DRIVER, chain, extension_names, lib, listed, new, process, text
from masago.backends.vulkan.installation import LEAST_VERSION, version_of
from masago.backends.vulkan.profiles import BASIC_DTYPES, MAYBE_EXACT, PI, Profile, intersection
from masago.device import ALIGNMENT, Target
from masago.errors import DeviceError
from masago.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, INT64, UINT64, DType

SIZE_CONTROL = "VK_EXT_subgroup_size_control"
_COMPUTE = vk.VK_SHADER_STAGE_COMPUTE_BIT
_SHUFFLES = vk.VK_SUBGROUP_FEATURE_SHUFFLE_RELATIVE_BIT | vk.VK_SUBGROUP_FEATURE_VOTE_BIT
_BROADCOM = 0x14E4
_INDEXABLE_BYTES = 1 << 31  # SPIR-V takes an index as signed


class Kind(NamedTuple):
    """What is assumed of a class of devices, where Vulkan does not tell."""

    name: str
    cores: int
    # The additions that one core gets in a submission: a tenth or so of what would wake the watchdog.
    # Without one, it is still all that Ctrl-C leaves to finish.
    core_budget: int
    poll_seconds: float  # how long a wait spins before it sleeps
    core_bytes_per_second: float = 5e9
    core_additions_per_second: float = 1e11
    registers: int = 64
    launch_seconds: float = 5e-6


# Best first.
_KINDS = {
    vk.VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: Kind("discrete", 32, 1 << 34, 5e-3, 23e9, 2.4e11, 128, 1.5e-6),
    vk.VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: Kind("integrated", 8, 1 << 30, 2e-4),
    vk.VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU: Kind("virtual", 8, 1 << 30, 2e-4),
    vk.VK_PHYSICAL_DEVICE_TYPE_OTHER: Kind("unclassified", 8, 1 << 30, 2e-4),
    vk.VK_PHYSICAL_DEVICE_TYPE_CPU: Kind("software", 4, 1 << 28, 0.0, 5e9, 2e9, 48, 2e-5),
}
# A Pi does some 5e9 additions a second, and its watchdog allows half a second.
_PI_KIND = Kind("integrated", PI.target.cores, 1 << 28, 2e-4, 2e9, 2.5e9, 48, 2e-5)


class MemoryType(NamedTuple):
    number: int
    flags: int
    heap: int
    heap_bytes: int


class Adapter(NamedTuple):
    """A physical device. Its profile hopes for `true_fma` and `exact` until the probes say otherwise."""

    handle: Any
    description: str
    identity: str  # changes whenever the device or its driver does
    kind: Kind
    profile: Profile
    extensions: frozenset[str]
    queue_family: int
    memory_types: tuple[MemoryType, ...]
    unified: bool  # whether arrays live in memory that the host maps
    max_allocations: int
    storage_alignment: int
    uniform_alignment: int
    subgroup_varies: bool  # whether a pipeline has to ask for the target's subgroup size

    @property
    def software(self) -> bool:
        return self.kind.name == "software"

    @property
    def budget(self) -> int:
        """The additions that one submission may take."""
        return self.kind.core_budget * self.profile.target.cores

    def held_to(self, profile: Profile) -> Adapter:
        return self._replace(profile=intersection(profile, self.profile))

    def as_pi(self) -> Adapter:
        return self.held_to(PI)._replace(
            description=f"a Raspberry Pi's limits on {self.description}",
            kind=self.kind._replace(core_budget=_PI_KIND.core_budget),
        )


class _Report:
    """All that the driver says of a device. A structure that the device does not know stays zero."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self._properties = new("VkPhysicalDeviceProperties2")
        self.general = self._properties.properties
        lib.vkGetPhysicalDeviceProperties(handle, vk.ffi.addressof(self.general))
        self.model = text(self.general.deviceName)
        self.version = version_of(self.general.apiVersion)
        if self.version < LEAST_VERSION:
            return
        self.extensions = extension_names(lib.vkEnumerateDeviceExtensionProperties, handle)
        self.v11 = new("VkPhysicalDeviceVulkan11Properties")
        self.v12 = new("VkPhysicalDeviceVulkan12Properties")
        self.sizes = new("VkPhysicalDeviceSubgroupSizeControlProperties")
        self.maintenance = new("VkPhysicalDeviceMaintenance4Properties")
        self.nvidia = new("VkPhysicalDeviceShaderSMBuiltinsPropertiesNV")
        self.amd = new("VkPhysicalDeviceShaderCorePropertiesAMD")
        has_sizes = self.version >= (1, 3) or SIZE_CONTROL in self.extensions
        optional = [
            (self.sizes, has_sizes),
            (self.maintenance, self.version >= (1, 3) or "VK_KHR_maintenance4" in self.extensions),
            (self.nvidia, "VK_NV_shader_sm_builtins" in self.extensions),
            (self.amd, "VK_AMD_shader_core_properties" in self.extensions),
        ]
        known = [structure for structure, present in optional if present]
        lib.vkGetPhysicalDeviceProperties2(handle, chain(self._properties, self.v11, self.v12, *known))
        self.has = new("VkPhysicalDeviceFeatures2")
        self.has11 = new("VkPhysicalDeviceVulkan11Features")
        self.has12 = new("VkPhysicalDeviceVulkan12Features")
        self.has_sizes = new("VkPhysicalDeviceSubgroupSizeControlFeatures")
        known = [self.has_sizes] if has_sizes else []
        lib.vkGetPhysicalDeviceFeatures2(handle, chain(self.has, self.has11, self.has12, *known))
        families = listed("VkQueueFamilyProperties", lib.vkGetPhysicalDeviceQueueFamilyProperties, handle)
        self.queue_flags = [family.queueFlags for family in families]

    def shortcoming(self) -> str | None:
        if self.version < LEAST_VERSION:
            return f"has Vulkan {self.version[0]}.{self.version[1]}, and masago needs 1.2"
        if not any(flags & vk.VK_QUEUE_COMPUTE_BIT for flags in self.queue_flags):
            return "has no compute queue"
        if not self.v12.shaderSignedZeroInfNanPreserveFloat32:
            return "cannot preserve NaN, infinities and signed zeros in float32"
        if not self.has12.timelineSemaphore:
            return "has no timeline semaphores"
        return None

    def adapter(self) -> Adapter:
        general, limits = self.general, self.general.limits
        kind = _PI_KIND if general.vendorID == _BROADCOM else _KINDS[general.deviceType]
        driver = f"{text(self.v12.driverName)} {text(self.v12.driverInfo)}"
        versions = f"{general.vendorID:x}:{general.deviceID:x} {general.driverVersion:x}"
        computing = [k for k, flags in enumerate(self.queue_flags) if flags & vk.VK_QUEUE_COMPUTE_BIT]
        return Adapter(
            handle=self.handle,
            description=f"{self.model}, Vulkan {self.version[0]}.{self.version[1]}",
            identity=f"{self.model} {driver} {versions} {bytes(general.pipelineCacheUUID).hex()}",
            kind=kind,
            profile=self._profile(kind),
            extensions=self.extensions,
            # A queue without graphics does not hold up the desktop.
            queue_family=min(computing, key=lambda k: self.queue_flags[k] & vk.VK_QUEUE_GRAPHICS_BIT),
            memory_types=self._memory_types(),
            unified=kind.name in ("integrated", "software"),
            max_allocations=limits.maxMemoryAllocationCount,
            storage_alignment=limits.minStorageBufferOffsetAlignment,
            uniform_alignment=limits.minUniformBufferOffsetAlignment,
            subgroup_varies=self.sizes.minSubgroupSize != self.sizes.maxSubgroupSize,
        )

    def _memory_types(self) -> tuple[MemoryType, ...]:
        memory = new("VkPhysicalDeviceMemoryProperties")
        lib.vkGetPhysicalDeviceMemoryProperties(self.handle, memory)
        return tuple(
            MemoryType(number, each.propertyFlags, each.heapIndex, memory.memoryHeaps[each.heapIndex].size)
            for number, each in enumerate(memory.memoryTypes[0 : memory.memoryTypeCount])
        )

    def _profile(self, kind: Kind) -> Profile:
        limits, features, amd = self.general.limits, self.has.features, self.amd
        dtypes = BASIC_DTYPES
        if features.shaderInt64:
            dtypes |= {INT64, UINT64}
            if features.shaderFloat64 and self.v12.shaderSignedZeroInfNanPreserveFloat64:
                dtypes |= {FLOAT64}
        computed = dtypes | {FLOAT16} if self._computes_halves() else dtypes
        subgroup = self._full_subgroup()
        threads = min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0])
        if subgroup:
            threads = min(threads, subgroup * self.sizes.maxComputeWorkgroupSubgroups)
        buffer_bytes = min(limits.maxStorageBufferRange, self.v11.maxMemoryAllocationSize, _INDEXABLE_BYTES)
        buffer_bytes = min(buffer_bytes, self.maintenance.maxBufferSize or buffer_bytes)
        amd_cores = amd.shaderEngineCount * amd.shaderArraysPerEngineCount * amd.computeUnitsPerShaderArray
        x, y, z = (min(count, 2**31 - 1) for count in limits.maxComputeWorkGroupCount)
        cores = self.nvidia.shaderSMCount or amd_cores or kind.cores
        target = Target(
            name="spirv",
            lockstep=False,
            cores=cores,
            subgroup=subgroup or 16,
            max_workgroup=1 << threads.bit_length() - 1,
            max_groups=(x, y, z),
            max_buffers=min(
                limits.maxPerStageDescriptorStorageBuffers,
                limits.maxDescriptorSetStorageBuffers,
                limits.maxPerStageResources - 1,
                self.v11.maxPerSetDescriptors - 1,
                256,
            ),
            max_scalars=min(limits.maxUniformBufferRange // 8, 1024),
            vector_bytes=16,
            true_fma=True,
            dtypes=dtypes,
            narrow_storage=bool(self.has11.storageBuffer16BitAccess and self.has12.storageBuffer8BitAccess),
            shuffles=bool(subgroup),
            strict_floats=False,
            exact=frozenset(entry for entry in MAYBE_EXACT if entry[1] in computed),
            carries_bools=False,
            watchdog=True,
            max_shared_bytes=limits.maxComputeSharedMemorySize,
            max_buffer_bytes=buffer_bytes - buffer_bytes % ALIGNMENT,
            bytes_per_second=kind.core_bytes_per_second * cores,
            additions_per_second=kind.core_additions_per_second * cores,
            cache_bytes=cores << 17,
            registers=kind.registers,
            launch_seconds=kind.launch_seconds,
        )
        floats = computed & {FLOAT16, FLOAT32, FLOAT64}
        return Profile(
            target,
            rounds_to_even=self._controlled(floats, "RoundingModeRTE", self.v12.roundingModeIndependence),
            keeps_denormals=self._controlled(floats, "DenormPreserve", self.v12.denormBehaviorIndependence),
        )

    def _computes_halves(self) -> bool:
        """Only where the execution modes of float16 have no bearing on those of the other floats."""
        v12, apart = self.v12, vk.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL
        return bool(
            self.has12.shaderFloat16
            and v12.shaderSignedZeroInfNanPreserveFloat16
            and v12.roundingModeIndependence == v12.denormBehaviorIndependence == apart
        )

    def _controlled(self, floats: frozenset[DType], mode: str, independence: int) -> frozenset[DType]:
        """The floats for which a kernel can ask for an execution mode."""
        able = frozenset(x for x in floats if getattr(self.v12, f"shader{mode}Float{8 * x.itemsize}"))
        tied = independence == vk.VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE
        return frozenset() if tied and able != floats else able

    def _full_subgroup(self) -> int | None:
        """A size at which a pipeline can be promised full subgroups that shuffle and vote."""
        v11, sizes = self.v11, self.sizes
        if not (
            v11.subgroupSupportedStages & _COMPUTE
            and v11.subgroupSupportedOperations & _SHUFFLES == _SHUFFLES
            and self.has_sizes.computeFullSubgroups
            and self.has_sizes.subgroupSizeControl
        ):
            return None
        if sizes.minSubgroupSize != sizes.maxSubgroupSize and not sizes.requiredSubgroupSizeStages & _COMPUTE:
            return None
        return int(min(max(32, sizes.minSubgroupSize), sizes.maxSubgroupSize))


class Survey(NamedTuple):
    usable: list[Adapter]  # at least one, and the best first
    refusals: list[str]  # why each of the others is not


@cache
def _survey(instance: Any) -> Survey:
    try:
        handles = listed("VkPhysicalDevice", lib.vkEnumeratePhysicalDevices, instance)
    except DeviceError as error:
        raise DeviceError(f"{NO_DRIVER}; {error}") from None
    reports = [_Report(handle) for handle in handles]
    if not reports:
        raise DeviceError(NO_DRIVER)
    reports.sort(key=lambda report: list(_KINDS).index(report.general.deviceType))
    usable = [report.adapter() for report in reports if not report.shortcoming()]
    refusals = [f"{x.model} {x.shortcoming()}; install a newer driver" for x in reports if x.shortcoming()]
    if not usable:
        raise DeviceError(f"no Vulkan device can be used: {'; '.join(refusals)}")
    return Survey(usable, refusals)


def survey() -> Survey:
    return _survey(process.instance())
