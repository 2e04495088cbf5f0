// A Vulkan layer that shows a software driver as a discrete GPU, and records what a program asks of the driver.
//   KIT_SHADERS=FOLDER   writes each shader there as HASH.spv
//   KIT_TRACE=FILE       lists shaders, pipelines, dispatches, barriers and submits there
//   KIT_DRY=1            swaps each shader for an empty one, and drops the dispatches
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vk_layer.h>

#define INSTANCE_FUNCTIONS(X) X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2)
#define DEVICE_FUNCTIONS(X) \
    X(CreateShaderModule) X(CreateComputePipelines) X(CmdBindPipeline) X(CmdDispatch) X(CmdPipelineBarrier) X(QueueSubmit)

// The functions below this layer. A process sees one driver, so one table serves all its instances and devices.
#define DECLARE(name) PFN_vk##name name;
static struct {
    DECLARE(GetInstanceProcAddr) DECLARE(GetDeviceProcAddr) INSTANCE_FUNCTIONS(DECLARE) DEVICE_FUNCTIONS(DECLARE)
} next;

static long setting(const char *name) {
    const char *value = getenv(name);
    return value ? atol(value) : 0;
}

// ---- Posing

static void GetPhysicalDeviceProperties(VkPhysicalDevice gpu, VkPhysicalDeviceProperties *out) {
    next.GetPhysicalDeviceProperties(gpu, out);
    if (out->deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU) out->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
}

static void GetPhysicalDeviceProperties2(VkPhysicalDevice gpu, VkPhysicalDeviceProperties2 *out) {
    next.GetPhysicalDeviceProperties2(gpu, out);
    GetPhysicalDeviceProperties(gpu, &out->properties);
}

// ---- Recording

static void trace(const char *format, ...) {
    FILE *file = getenv("KIT_TRACE") ? fopen(getenv("KIT_TRACE"), "a") : NULL;
    if (!file) return;
    va_list arguments;
    va_start(arguments, format);
    vfprintf(file, format, arguments);
    va_end(arguments);
    fclose(file);
}

// A name made from the content (FNV-1a) keeps one copy of each shader, however many processes compile it.
static uint64_t save_shader(const VkShaderModuleCreateInfo *info) {
    const uint8_t *bytes = (const uint8_t *)info->pCode;
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < info->codeSize; i++) hash = (hash ^ bytes[i]) * 0x100000001b3;
    if (!getenv("KIT_SHADERS")) return hash;
    char path[4096];
    snprintf(path, sizeof path, "%s/%016" PRIx64 ".spv", getenv("KIT_SHADERS"), hash);
    FILE *file = fopen(path, "wbx");
    if (file) {
        fwrite(bytes, 1, info->codeSize, file);
        fclose(file);
    }
    return hash;
}

// `void main() {}`, as a compute shader of one invocation.
static const uint32_t EMPTY_SHADER[] = {
    0x07230203, 0x10000, 0, 5, 0, 0x20011, 1, 0x3000e, 0, 1, 0x5000f, 5, 1, 0x6e69616d, 0, 0x60010, 1, 17, 1, 1, 1,
    0x20013, 2, 0x30021, 3, 2, 0x50036, 2, 1, 0, 3, 0x200f8, 4, 0x100fd, 0x10038,
};

static VkResult CreateShaderModule(VkDevice device, const VkShaderModuleCreateInfo *info,
                                   const VkAllocationCallbacks *host, VkShaderModule *out) {
    uint64_t hash = save_shader(info);
    VkShaderModuleCreateInfo given = *info;
    if (setting("KIT_DRY")) {
        given.pCode = EMPTY_SHADER;
        given.codeSize = sizeof EMPTY_SHADER;
    }
    VkResult result = next.CreateShaderModule(device, &given, host, out);
    trace("module %p %016" PRIx64 "\n", *out, hash);
    return result;
}

static VkResult CreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                       const VkComputePipelineCreateInfo *infos, const VkAllocationCallbacks *host,
                                       VkPipeline *out) {
    VkResult result = next.CreateComputePipelines(device, cache, count, infos, host, out);
    for (uint32_t i = 0; i < count; i++) trace("pipeline %p %p\n", out[i], infos[i].stage.module);
    return result;
}

static void CmdBindPipeline(VkCommandBuffer commands, VkPipelineBindPoint point, VkPipeline pipeline) {
    trace("bind %p\n", pipeline);
    next.CmdBindPipeline(commands, point, pipeline);
}

static void CmdDispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
    trace("dispatch %u\n", x * y * z);
    if (!setting("KIT_DRY")) next.CmdDispatch(commands, x, y, z);
}

static void CmdPipelineBarrier(VkCommandBuffer commands, VkPipelineStageFlags from, VkPipelineStageFlags to,
                               VkDependencyFlags flags, uint32_t global_count, const VkMemoryBarrier *globals,
                               uint32_t buffer_count, const VkBufferMemoryBarrier *buffers, uint32_t image_count,
                               const VkImageMemoryBarrier *images) {
    trace("barrier\n");
    next.CmdPipelineBarrier(commands, from, to, flags, global_count, globals, buffer_count, buffers, image_count, images);
}

static VkResult QueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *infos, VkFence fence) {
    trace("submit\n");
    return next.QueueSubmit(queue, count, infos, fence);
}

// ---- The loader's protocol

// A function that one instance or device lacks may still be in use by another.
#define FIND(lookup, owner, name) next.name = (PFN_vk##name)next.lookup(owner, "vk" #name) ?: next.name;
#define FIND_IN_INSTANCE(name) FIND(GetInstanceProcAddr, *out, name)
#define FIND_IN_DEVICE(name) FIND(GetDeviceProcAddr, *out, name)
#define INTERCEPT(name) if (!strcmp(wanted, "vk" #name)) return (PFN_vkVoidFunction)name;

static VkResult CreateInstance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *host, VkInstance *out) {
    VkLayerInstanceCreateInfo *link = (void *)info->pNext;
    while (link->sType != VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO || link->function != VK_LAYER_LINK_INFO)
        link = (void *)link->pNext;
    next.GetInstanceProcAddr = link->u.pLayerInfo->pfnNextGetInstanceProcAddr;
    link->u.pLayerInfo = link->u.pLayerInfo->pNext;
    VkResult result = ((PFN_vkCreateInstance)next.GetInstanceProcAddr(NULL, "vkCreateInstance"))(info, host, out);
    if (result != VK_SUCCESS) return result;
    INSTANCE_FUNCTIONS(FIND_IN_INSTANCE)
    return result;
}

static VkResult CreateDevice(VkPhysicalDevice gpu, const VkDeviceCreateInfo *info, const VkAllocationCallbacks *host,
                             VkDevice *out) {
    VkLayerDeviceCreateInfo *link = (void *)info->pNext;
    while (link->sType != VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO || link->function != VK_LAYER_LINK_INFO)
        link = (void *)link->pNext;
    PFN_vkCreateDevice create = (PFN_vkCreateDevice)link->u.pLayerInfo->pfnNextGetInstanceProcAddr(NULL, "vkCreateDevice");
    next.GetDeviceProcAddr = link->u.pLayerInfo->pfnNextGetDeviceProcAddr;
    link->u.pLayerInfo = link->u.pLayerInfo->pNext;
    VkResult result = create(gpu, info, host, out);
    if (result != VK_SUCCESS) return result;
    DEVICE_FUNCTIONS(FIND_IN_DEVICE)
    return result;
}

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *wanted) {
    PFN_vkVoidFunction below = next.GetDeviceProcAddr(device, wanted);
    if (!below) return NULL;
    INTERCEPT(GetDeviceProcAddr)
    DEVICE_FUNCTIONS(INTERCEPT)
    return below;
}

static PFN_vkVoidFunction GetInstanceProcAddr(VkInstance instance, const char *wanted) {
    if (!strcmp(wanted, "vkGetPhysicalDeviceProperties2KHR")) wanted = "vkGetPhysicalDeviceProperties2";
    INTERCEPT(GetInstanceProcAddr)
    INTERCEPT(CreateInstance)
    INTERCEPT(CreateDevice)
    INSTANCE_FUNCTIONS(INTERCEPT)
    return next.GetInstanceProcAddr ? next.GetInstanceProcAddr(instance, wanted) : NULL;
}

VkResult vkNegotiateLoaderLayerInterfaceVersion(VkNegotiateLayerInterface *interface) {
    interface->loaderLayerInterfaceVersion = 2;
    interface->pfnGetInstanceProcAddr = GetInstanceProcAddr;
    interface->pfnGetDeviceProcAddr = GetDeviceProcAddr;
    interface->pfnGetPhysicalDeviceProcAddr = NULL;
    return VK_SUCCESS;
}
