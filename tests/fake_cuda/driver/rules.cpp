#include "rules.hpp"

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "call.hpp"
#include "settings.hpp"

namespace fake {

const Rule Rule::NotInitialised{"not-initialised"};
const Rule Rule::NoContext{"no-context"};
const Rule Rule::CallInCallback{"call-in-callback"};
const Rule Rule::ContextStack{"context-stack"};
const Rule Rule::BadHandle{"bad-handle"};
const Rule Rule::WrongContext{"wrong-context"};
const Rule Rule::InvalidArgument{"invalid-argument"};
const Rule Rule::BadFlags{"bad-flags"};
const Rule Rule::NoVmm{"no-vmm"};
const Rule Rule::Misaligned{"misaligned"};
const Rule Rule::MapOffset{"map-offset"};
const Rule Rule::PartialMap{"partial-map"};
const Rule Rule::OverlappingMap{"overlapping-map"};
const Rule Rule::MapOutsideReservation{"map-outside-reservation"};
const Rule Rule::PartialMapping{"partial-mapping"};
const Rule Rule::RangeHasHole{"range-has-hole"};
const Rule Rule::InexactAddressFree{"inexact-address-free"};
const Rule Rule::AddressFreeWhileMapped{"address-free-while-mapped"};
const Rule Rule::CopyAcrossRanges{"copy-across-ranges"};
const Rule Rule::UnmapUnderWork{"unmap-under-work"};
const Rule Rule::UnmappedAccess{"unmapped-access"};
const Rule Rule::ForbiddenAccess{"forbidden-access"};
const Rule Rule::Race{"race"};
const Rule Rule::Deadlock{"deadlock"};
const Rule Rule::Leak{"leak"};
const Rule Rule::CaptureUnsafeCall{"capture-unsafe-call"};
const Rule Rule::CaptureQuery{"capture-query"};
const Rule Rule::CaptureIdentity{"capture-identity"};
const Rule Rule::CapturedEvent{"captured-event"};
const Rule Rule::CaptureIsolation{"capture-isolation"};
const Rule Rule::CaptureMerge{"capture-merge"};
const Rule Rule::CaptureLegacy{"capture-legacy"};
const Rule Rule::CaptureInvalidated{"capture-invalidated"};
const Rule Rule::CaptureUnjoined{"capture-unjoined"};
const Rule Rule::CaptureUnmatched{"capture-unmatched"};
const Rule Rule::CaptureWrongThread{"capture-wrong-thread"};
const Rule Rule::CaptureState{"capture-state"};

thread_local const char *currentFunction = "";

namespace {

uint64_t violationCount = 0;
const char *lastViolation = "";

void announce(const Rule &rule, const char *format, va_list arguments) {
    char detail[512];
    vsnprintf(detail, sizeof detail, format, arguments);
    fprintf(stderr, "fake CUDA: broken rule [%s] in %s: %s\n", rule.name, currentFunction, detail);
    if (settings.abortOnViolation) abort();
    ++violationCount;
    lastViolation = rule.name;
}

} // namespace

void refuse(CUresult code) { throw Refusal{code}; }

void violate(const Rule &rule, CUresult code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    announce(rule, format, arguments);
    va_end(arguments);
    refuse(code);
}

void report(const Rule &rule, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    announce(rule, format, arguments);
    va_end(arguments);
}

void fatal(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("fake CUDA: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    abort();
}

} // namespace fake

using namespace fake;

uint64_t fakeCudaViolationCount() {
    Locked locked;
    return violationCount;
}

const char *fakeCudaLastViolation() {
    Locked locked;
    return lastViolation;
}
