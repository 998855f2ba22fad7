#include "settings.hpp"

#include <cctype>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

#include "call.hpp"
#include "scheduler.hpp"

namespace fake {

Settings settings;

namespace {

struct NumberSetting {
    const char *name;
    uint64_t Settings::*field;
};

struct SwitchSetting {
    const char *name;
    bool Settings::*field;
    const char *on = "on";
    const char *off = "off";
};

constexpr NumberSetting numberSettings[] = {
    {"devices", &Settings::devices},
    {"first_card", &Settings::firstCard},
    {"capacity", &Settings::capacity},
    {"granularity", &Settings::granularity},
    {"max_reservation", &Settings::maxReservation},
    {"init_result", &Settings::initResult},
    {"driver_version", &Settings::driverVersion},
    {"delay_us", &Settings::delayMicroseconds},
    {"seed", &Settings::seed},
    {"wait_limit_ms", &Settings::waitLimitMilliseconds},
};

constexpr SwitchSetting switchSettings[] = {
    {"vmm", &Settings::vmm},
    {"export", &Settings::exportWorks},
    {"rdma", &Settings::rdmaWorks, "on", "broken"},
    {"peer_access", &Settings::peerAccess},
    {"integrated", &Settings::integrated},
    {"dirty", &Settings::dirty},
    {"minimal_alignment", &Settings::minimalAlignment},
    {"leak_check", &Settings::leakCheck},
    {"progress", &Settings::eager, "eager", "on_wait"},
    {"on_violation", &Settings::abortOnViolation, "abort", "report"},
};

uint64_t parseNumber(const char *name, std::string_view text) {
    uint64_t number = 0;
    auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    unsigned shift = 0;
    for (std::string_view unit : {"", "KiB", "MiB", "GiB", "TiB"}) {
        bool fits = error == std::errc() && number <= UINT64_MAX >> shift;
        if (fits && text.substr(end - text.data()) == unit) return number << shift;
        shift += 10;
    }
    fatal("setting %s: \"%s\" is not a number such as 4096 or 64MiB", name, text.data());
}

bool parseSwitch(const SwitchSetting &setting, std::string_view text) {
    if (text == setting.on || text == "1") return true;
    if (text == setting.off || text == "0") return false;
    fatal("setting %s: \"%s\" is not %s or %s", setting.name, text.data(), setting.on, setting.off);
}

void parseFailure(const char *text) {
    char selector[64];
    unsigned long long nth = 0;
    int code = 0;
    int length = 0;
    bool parsed = sscanf(text, "%63[^:]:%llu:%d%n", selector, &nth, &code, &length) == 3;
    std::string_view rest = text + length;
    if (!parsed || !(rest.empty() || rest == ":always"))
        fatal("setting fail: \"%s\" is not SELECTOR:NTH:CODE[:always]", text);
    armFailure(selector, nth, code, !rest.empty());
}

void assign(std::string_view name, const char *value) {
    if (name == "fail") return parseFailure(value);
    if (name == "shared") {
        if (phase != Phase::Loaded) fatal("setting shared: it must come before cuInit");
        settings.shared = strdup(value);
        return;
    }
    for (const NumberSetting &setting : numberSettings) {
        if (name != setting.name) continue;
        settings.*setting.field = parseNumber(setting.name, value);
        return;
    }
    for (const SwitchSetting &setting : switchSettings) {
        if (name != setting.name) continue;
        settings.*setting.field = parseSwitch(setting, value);
        return;
    }
    fatal("there is no setting \"%s\"", name.data());
}

void change(const char *name, const char *value) {
    assign(name, value);
    if (settings.devices > FAKE_CUDA_MAX_DEVICES)
        fatal("setting devices: at most %d are supported", FAKE_CUDA_MAX_DEVICES);
    if (settings.granularity < 4096 || (settings.granularity & (settings.granularity - 1)))
        fatal("setting granularity: it must be a power of two, 4KiB or more");
}

void readVariable(const char *name) {
    std::string variable = "FAKE_CUDA_";
    for (char letter : std::string_view(name)) variable += static_cast<char>(toupper(letter));
    const char *value = getenv(variable.c_str());
    if (value && *value) change(name, value);
}

} // namespace

void readEnvironment() {
    for (const NumberSetting &setting : numberSettings) readVariable(setting.name);
    for (const SwitchSetting &setting : switchSettings) readVariable(setting.name);
    readVariable("fail");
    readVariable("shared");
}

} // namespace fake

using namespace fake;

int fakeCudaIsFake() { return 1; }

void fakeCudaSet(const char *name, const char *value) {
    Locked locked;
    change(name, value);
    advance();
}
