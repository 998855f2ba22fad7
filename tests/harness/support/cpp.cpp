#include "cpp.h"

#include <new>
#include <string>

namespace {

struct Farewell {
    void (*action)() = nullptr;

    ~Farewell() {
        if (action) action();
    }
};

Farewell ofProcess;

} // namespace

void throwBadAlloc() { throw std::bad_alloc(); }

void throwInteger() { throw 42; }

const char *badAllocOf(void (*action)()) {
    static std::string text;
    try {
        action();
        text.clear();
    } catch (const std::bad_alloc &error) {
        text = error.what();
    }
    return text.c_str();
}

void atStaticDestruction(void (*action)()) { ofProcess.action = action; }

void atThreadDestruction(void (*action)()) {
    thread_local Farewell ofThread;
    ofThread.action = action;
}
