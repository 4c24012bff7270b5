#include "ferrule_cpu.h"
#include "host.h"

bool ferrule_cpu_has(const char *feature) {
    const ferrule_cpu cpu = ferrule_cpu_read();
    return ferrule_cpu_offers(&cpu, feature);
}
