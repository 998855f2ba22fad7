// The rules of the driver, and what happens when one is broken.
#pragma once

#include "fake_cuda.h"

namespace fake {

// Each rule has the name that reports give it.
struct Rule {
    const char *name;

    static const Rule NotInitialised, NoContext, CallInCallback, ContextStack, BadHandle,
        WrongContext, InvalidArgument, BadFlags, NoVmm, Misaligned, MapOffset, PartialMap,
        OverlappingMap, MapOutsideReservation, PartialMapping, RangeHasHole, InexactAddressFree,
        AddressFreeWhileMapped, UnmapUnderWork, UnmappedAccess, ForbiddenAccess, Race, Deadlock,
        CopyAcrossRanges, Leak, CaptureUnsafeCall, CaptureQuery, CaptureIdentity, CapturedEvent,
        CaptureIsolation, CaptureMerge, CaptureLegacy, CaptureInvalidated, CaptureUnjoined,
        CaptureUnmatched, CaptureWrongThread, CaptureState;
};

// Thrown to end a driver call with an error code.
struct Refusal {
    CUresult code;
};

// The call that this thread is in, for reports.
extern thread_local const char *currentFunction;

// Fails the call with an answer that a correct program may get, such as "out of memory".
[[noreturn]] void refuse(CUresult code);

// Prints the broken rule and aborts. With on_violation=report it fails the call with `code`.
[[noreturn, gnu::format(printf, 3, 4)]] void violate(const Rule &rule, CUresult code,
                                                     const char *format, ...);

// As violate, for mistakes that a real driver does not notice: the call goes on.
[[gnu::format(printf, 2, 3)]] void report(const Rule &rule, const char *format, ...);

// For a misused control or a failure of the fake itself.
[[noreturn, gnu::format(printf, 1, 2)]] void fatal(const char *format, ...);

} // namespace fake
