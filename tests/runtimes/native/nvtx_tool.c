/* Plays a tool that takes NVTX's memory annotations, built against NVIDIA's own headers. It aborts on a call
 * that breaks their rules, and tells a test which bytes may be touched. */
#define NVTX_NO_IMPL
#include <assert.h>
#include <nvtx3/nvToolsExtMem.h>
#include <stdlib.h>
#include <string.h>

#define MOST 256
#define CHECK_HEADER(about) \
    assert(domain == DOMAIN && about->extCompatID == NVTX_EXT_COMPATID_MEM && about->structSize == sizeof *about)
#define DOMAIN ((nvtxDomainHandle_t)heaps)

typedef nvtxMemVirtualRangeDesc_t Range;
static Range heaps[MOST], regions[MOST];

static const char *endOf(const Range *range) { return (const char *)range->ptr + range->size; }

static Range *overlapping(Range *list, Range range) {
    for (Range *each = list; each < list + MOST; each++)
        if ((const char *)each->ptr < endOf(&range) && (const char *)range.ptr < endOf(each)) return each;
    return NULL;
}

static Range *add(Range *list, Range range) {
    assert(range.size > 0 && !overlapping(list, range));
    Range *place = list;
    while (place->size > 0) assert(++place < list + MOST);
    *place = range;
    return place;
}

static nvtxDomainHandle_t createDomain(const char *name) { return strcmp(name, "aclalloc") ? NULL : DOMAIN; }

static nvtxMemHeapHandle_t addHeap(nvtxDomainHandle_t domain, const nvtxMemHeapDesc_t *about) {
    CHECK_HEADER(about);
    assert(about->usage == NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR && about->type == NVTX_MEM_TYPE_VIRTUAL_ADDRESS);
    assert(about->typeSpecificDescSize == sizeof(Range) && about->messageType == NVTX_MESSAGE_TYPE_ASCII);
    assert(*about->message.ascii);
    return (nvtxMemHeapHandle_t)add(heaps, *(const Range *)about->typeSpecificDesc);
}

static void removeHeap(nvtxDomainHandle_t domain, nvtxMemHeapHandle_t handle) {
    Range *heap = (Range *)handle;
    assert(domain == DOMAIN && heap->size > 0 && !overlapping(regions, *heap));
    *heap = (Range){0, NULL};
}

static void addRegions(nvtxDomainHandle_t domain, const nvtxMemRegionsRegisterBatch_t *about) {
    CHECK_HEADER(about);
    assert(about->regionType == NVTX_MEM_TYPE_VIRTUAL_ADDRESS && about->regionDescElementSize == sizeof(Range));
    const Range *heap = (const Range *)about->heap, *items = about->regionDescElements;
    for (const Range *item = items; item < items + about->regionCount; item++) {
        assert(heap->ptr <= item->ptr && endOf(item) <= endOf(heap));
        add(regions, *item);
    }
}

static void removeRegions(nvtxDomainHandle_t domain, const nvtxMemRegionsUnregisterBatch_t *about) {
    CHECK_HEADER(about);
    assert(about->refType == NVTX_MEM_REGION_REF_TYPE_POINTER && about->refElementSize == sizeof *about->refElements);
    for (size_t at = 0; at < about->refCount; at++) {
        Range *region = overlapping(regions, (Range){1, about->refElements[at].pointer});
        assert(region && region->ptr == about->refElements[at].pointer);
        *region = (Range){0, NULL};
    }
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t exportTable) {
    const NvtxExportTableVersionInfo *version = exportTable(NVTX_ETID_VERSIONINFO);
    const NvtxExportTableCallbacks *callbacks = exportTable(NVTX_ETID_CALLBACKS);
    assert(version->struct_size == sizeof *version && version->version == NVTX_VERSION);
    assert(callbacks->struct_size == sizeof *callbacks);
    NvtxFunctionTable table;
    unsigned size;
    assert(callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size) && size >= NVTX_CBID_CORE2_SIZE);
    *table[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)createDomain;
    return 1;
}

int InitializeInjectionNvtxExtension(nvtxExtModuleInfo_t *module) {
    assert(module->nvtxVer == NVTX_VERSION && module->structSize == sizeof *module && module->segmentsCount == 1);
    assert(module->moduleId == NVTX_EXT_MODULEID_MEM && module->compatId == NVTX_EXT_COMPATID_MEM);
    if (getenv("TOOL_IS_A_PROFILER")) return 1;
    intptr_t *slots = module->segments->functionSlots;
    slots[NVTX3EXT_CBID_nvtxMemHeapRegister] = (intptr_t)addHeap;
    slots[NVTX3EXT_CBID_nvtxMemHeapUnregister] = (intptr_t)removeHeap;
    slots[NVTX3EXT_CBID_nvtxMemRegionsRegister] = (intptr_t)addRegions;
    slots[NVTX3EXT_CBID_nvtxMemRegionsUnregister] = (intptr_t)removeRegions;
    return 1;
}

int isFault(const void *address) {
    return overlapping(heaps, (Range){1, address}) && !overlapping(regions, (Range){1, address});
}
