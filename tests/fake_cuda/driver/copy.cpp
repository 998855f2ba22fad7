// Copies and memsets, and when each returns to the host.
#include <algorithm>
#include <cstring>

#include "call.hpp"
#include "capture.hpp"
#include "memory.hpp"

namespace fake {
namespace {

// One end of a copy, with what the caller says it is.
struct CopyEnd {
    CUmemorytype type;
    CUdeviceptr address;
    size_t pitch = 0;
};

struct Copy {
    CopyEnd to;
    CopyEnd from;
    size_t width;
    size_t height = 1;
};

enum class Form { Plain, Async };

CopyEnd onHost(const void *pointer) { return {CU_MEMORYTYPE_HOST, addressOf(pointer)}; }
CopyEnd onDevice(CUdeviceptr address) { return {CU_MEMORYTYPE_DEVICE, address}; }
CopyEnd anywhere(CUdeviceptr address) { return {CU_MEMORYTYPE_UNIFIED, address}; }

bool isPageable(const CopyEnd &end) {
    return end.type != CU_MEMORYTYPE_DEVICE && fake::isPageable(end.address);
}

bool isOnHost(const CopyEnd &end) {
    MappingPtr mapping = mappingAt(end.address);
    return mapping ? mapping->isOnHost() : isPageable(end);
}

void requireHonest(const CopyEnd &end) {
    if (end.address == 0)
        violate(Rule::InvalidArgument, CUDA_ERROR_INVALID_VALUE, "an address is NULL");
    if (end.type == CU_MEMORYTYPE_HOST && !isOnHost(end))
        violate(Rule::InvalidArgument, CUDA_ERROR_INVALID_VALUE,
                "%#llx is given as host memory, but is a device address", end.address);
}

// The driver looks up the first byte, and expects all others in the same pinned range.
void requireOneRange(const Copy &copy, const CopyEnd &end) {
    MappingPtr first = mappingAt(end.address);
    MappingPtr last = mappingAt(end.address + (copy.height - 1) * end.pitch + copy.width - 1);
    if (first && last && first != last && first->isOnHost() && first->origin != Mapping::Origin::Vmm)
        violate(Rule::CopyAcrossRanges, CUDA_ERROR_INVALID_VALUE,
                "the copy runs from the pinned range at %#llx into the one at %#llx",
                first->address, last->address);
}

std::vector<Span> spansOf(const Copy &copy, const CopyEnd &end, Context &context, Use use) {
    std::vector<Span> spans;
    for (size_t row = 0; row < copy.height; ++row) {
        CUdeviceptr address = end.address + row * end.pitch;
        if (isPageable(end)) {
            spans.push_back({nullptr, address, copy.width, pointerTo(address)});
            continue;
        }
        for (Span &span : resolve({context, use, true}, address, copy.width))
            spans.push_back(std::move(span));
    }
    return spans;
}

// Both lists cover the same number of bytes.
void transfer(const std::vector<Span> &to, const std::vector<Span> &from) {
    auto source = from.begin();
    size_t read = 0;
    for (const Span &target : to) {
        for (size_t written = 0; written < target.size;) {
            size_t size = std::min(target.size - written, source->size - read);
            memmove(target.bytes + written, source->bytes + read, size);
            written += size;
            read += size;
            if (read < source->size) continue;
            ++source;
            read = 0;
        }
    }
}

// With `staged`, the source is read now, so that the caller may reuse it at once.
void queueCopy(const Copy &copy, bool staged, Stream &stream, const char *caller) {
    std::vector<Span> to = spansOf(copy, copy.to, *stream.context, Use::Write);
    std::vector<Span> from = spansOf(copy, copy.from, *stream.context, Use::Read);
    std::shared_ptr<char[]> staging;
    if (staged) {
        size_t size = copy.width * copy.height;
        staging.reset(new char[size]);
        std::vector<Span> buffer = {{nullptr, 0, size, staging.get()}};
        transfer(buffer, from);
        from = buffer;
    }
    Operation operation;
    operation.body = [to, from, staging] {
        auto inPlace = keepBytesInPlace();
        transfer(to, from);
    };
    StampPtr stamp = enqueue(stream, caller, std::move(operation));
    for (const Span &span : from) logAccess(stamp, Use::Read, span);
    for (const Span &span : to) logAccess(stamp, Use::Write, span);
}

void runCopy(const Copy &copy, Form form, CUstream handle) {
    Stream &stream = usableStream(handle);
    if (form == Form::Plain) unsafeDuringCapture();
    if (copy.width == 0 || copy.height == 0) return;
    requireHonest(copy.to);
    requireHonest(copy.from);
    requireOneRange(copy, copy.to);
    requireOneRange(copy, copy.from);
    if (stream.capturing.capture)
        return submit(
            stream, [copy](Stream &on, const char *caller) { queueCopy(copy, false, on, caller); });

    bool toHost = isOnHost(copy.to);
    bool fromHost = isOnHost(copy.from);
    bool staged = isPageable(copy.from) && !toHost;
    bool returnsWhenDone = form == Form::Plain ? !staged && (toHost || fromHost)
                                               : isPageable(copy.to) || (toHost && fromHost);
    if (form == Form::Plain && staged) synchronise(stream);
    queueCopy(copy, staged, stream, currentFunction);
    if (returnsWhenDone) synchronise(stream);
}

CUresult copyCall(const char *function, const Copy &copy, Form form, CUstream stream = nullptr) {
    return call(function, Kind::Copy, [&] { runCopy(copy, form, stream); });
}

CopyEnd cornerOf(CUmemorytype type, const void *host, CUdeviceptr device, size_t x, size_t y,
                 size_t pitch, const CUDA_MEMCPY2D &shape) {
    if (type != CU_MEMORYTYPE_HOST && type != CU_MEMORYTYPE_DEVICE && type != CU_MEMORYTYPE_UNIFIED)
        violate(Rule::InvalidArgument, CUDA_ERROR_INVALID_VALUE, "memory type %d", type);
    if (shape.Height > 1 && pitch < x + shape.WidthInBytes)
        violate(Rule::InvalidArgument, CUDA_ERROR_INVALID_VALUE, "the pitch %zu is less than a row",
                pitch);
    CUdeviceptr base = type == CU_MEMORYTYPE_HOST ? addressOf(host) : device;
    return {type, base + y * pitch + x, pitch};
}

template <class Element> void fill(const Span &span, Element value) {
    // Doubling the filled part keeps this fast without optimisation.
    memcpy(span.bytes, &value, sizeof value);
    for (size_t done = sizeof value; done < span.size; done *= 2)
        memcpy(span.bytes + done, span.bytes, std::min(done, span.size - done));
}

template <class Element>
CUresult memsetCall(const char *function, CUdeviceptr to, Element value, size_t count, Form form,
                    CUstream handle = nullptr) {
    return call(function, Kind::Copy, [&] {
        Stream &stream = usableStream(handle);
        if (count == 0) return;
        if (to % sizeof value != 0)
            violate(Rule::Misaligned, CUDA_ERROR_INVALID_VALUE, "%#llx is not aligned", to);
        if (count > SIZE_MAX / sizeof value)
            violate(Rule::InvalidArgument, CUDA_ERROR_INVALID_VALUE, "the count overflows");
        submit(stream, [=](Stream &on, const char *caller) {
            std::vector<Span> spans = resolve({*on.context, Use::Write}, to, count * sizeof value);
            Operation operation;
            operation.body = [=] {
                auto inPlace = keepBytesInPlace();
                for (const Span &span : spans) fill(span, value);
            };
            StampPtr stamp = enqueue(on, caller, std::move(operation));
            for (const Span &span : spans) logAccess(stamp, Use::Write, span);
        });
        if (form == Form::Plain && isOnHost(onDevice(to))) synchronise(stream);
    });
}

} // namespace
} // namespace fake

using namespace fake;

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
    return copyCall(__func__, {anywhere(to), anywhere(from), size}, Form::Plain);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    return copyCall(__func__, {anywhere(to), anywhere(from), size}, Form::Async, stream);
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size) {
    return copyCall(__func__, {onDevice(to), onHost(from), size}, Form::Plain);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    return copyCall(__func__, {onDevice(to), onHost(from), size}, Form::Async, stream);
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size) {
    return copyCall(__func__, {onHost(to), onDevice(from), size}, Form::Plain);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    return copyCall(__func__, {onHost(to), onDevice(from), size}, Form::Async, stream);
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t size) {
    return copyCall(__func__, {onDevice(to), onDevice(from), size}, Form::Plain);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    return copyCall(__func__, {onDevice(to), onDevice(from), size}, Form::Async, stream);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext toContext, CUdeviceptr from,
                           CUcontext fromContext, size_t size, CUstream stream) {
    return call(__func__, Kind::Copy, [&] {
        contextOf(toContext);
        contextOf(fromContext);
        runCopy({onDevice(to), onDevice(from), size}, Form::Async, stream);
    });
}

CUresult cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D *description, CUstream stream) {
    return call(__func__, Kind::Copy, [&] {
        const CUDA_MEMCPY2D &shape = required(description);
        CopyEnd to = cornerOf(shape.dstMemoryType, shape.dstHost, shape.dstDevice,
                              shape.dstXInBytes, shape.dstY, shape.dstPitch, shape);
        CopyEnd from = cornerOf(shape.srcMemoryType, shape.srcHost, shape.srcDevice,
                                shape.srcXInBytes, shape.srcY, shape.srcPitch, shape);
        runCopy({to, from, shape.WidthInBytes, shape.Height}, Form::Async, stream);
    });
}

CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t count) {
    return memsetCall(__func__, to, value, count, Form::Plain);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
    return memsetCall(__func__, to, value, count, Form::Async, stream);
}

CUresult cuMemsetD32_v2(CUdeviceptr to, unsigned value, size_t count) {
    return memsetCall(__func__, to, value, count, Form::Plain);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
    return memsetCall(__func__, to, value, count, Form::Async, stream);
}
