/* A stand-in for libnvidia-ml.so.1, so that tests drive the real NVML crate with no GPU.
 *
 * NVML_STUB_FILE names a file that is read again on every call. Its first line is
 *     DRIVER CUDA                      570.133.20 12080
 * and each further line is a card:
 *     UUID BUS MIB USED_MIB PID MAJOR.MINOR MIG NAME
 * MIB 0 is a card that does not report its memory, and PID 0 means that no process is named.
 * With -DMINIMAL only the ten functions that warmcheck cannot do without are exported.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9, GPU_IS_LOST = 15 };

typedef struct {
    char uuid[96], name[96];
    unsigned bus, pid, mig;
    unsigned long long mib, used_mib;
    int major, minor;
} Card;

typedef struct {
    char driver[80];
    int cuda;
    unsigned count;
    Card cards[32];
} Machine;

static int load(Machine *machine) {
    const char *path = getenv("NVML_STUB_FILE");
    FILE *file = path ? fopen(path, "re") : NULL;
    if (!file) return DRIVER_NOT_LOADED;
    int loaded = fscanf(file, "%79s %d", machine->driver, &machine->cuda) == 2;
    for (machine->count = 0; machine->count < 32; machine->count++) {
        Card *card = &machine->cards[machine->count];
        if (fscanf(file, "%95s %u %llu %llu %u %d.%d %u %95[^\n]", card->uuid, &card->bus, &card->mib,
                   &card->used_mib, &card->pid, &card->major, &card->minor, &card->mig, card->name) != 9)
            break;
    }
    fclose(file);
    return loaded ? SUCCESS : DRIVER_NOT_LOADED;
}

#define MACHINE      \
    Machine machine; \
    if (load(&machine) != SUCCESS) return DRIVER_NOT_LOADED

/* A handle is a card's index plus one. */
#define CARD                                                    \
    MACHINE;                                                    \
    if ((uintptr_t)handle > machine.count) return GPU_IS_LOST; \
    const Card *card = &machine.cards[(uintptr_t)handle - 1]

int nvmlInit_v2(void) {
    MACHINE;
    return SUCCESS;
}

int nvmlShutdown(void) { return SUCCESS; }

int nvmlSystemGetDriverVersion(char *version, unsigned length) {
    MACHINE;
    snprintf(version, length, "%s", machine.driver);
    return SUCCESS;
}

int nvmlSystemGetCudaDriverVersion_v2(int *version) {
    MACHINE;
    *version = machine.cuda;
    return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    MACHINE;
    *count = machine.count;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **handle) {
    *handle = (void *)((uintptr_t)index + 1);
    return SUCCESS;
}

int nvmlDeviceGetName(void *handle, char *name, unsigned length) {
    CARD;
    snprintf(name, length, "%s", card->name);
    return SUCCESS;
}

int nvmlDeviceGetUUID(void *handle, char *uuid, unsigned length) {
    CARD;
    snprintf(uuid, length, "%s", card->uuid);
    return SUCCESS;
}

int nvmlDeviceGetCudaComputeCapability(void *handle, int *major, int *minor) {
    CARD;
    *major = card->major;
    *minor = card->minor;
    return SUCCESS;
}

typedef struct {
    unsigned version;
    unsigned long long total, reserved, free, used;
} Memory;

int nvmlDeviceGetMemoryInfo_v2(void *handle, Memory *memory) {
    CARD;
    if (card->mib == 0) return NOT_SUPPORTED;
    memory->total = card->mib << 20;
    memory->reserved = 512ULL << 20;
    memory->used = card->used_mib << 20;
    memory->free = memory->total - memory->reserved - memory->used;
    return SUCCESS;
}

#ifndef MINIMAL

typedef struct {
    char legacy_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char id[32];
} Pci;

int nvmlDeviceGetPciInfo_v3(void *handle, Pci *pci) {
    CARD;
    memset(pci, 0, sizeof *pci);
    pci->bus = card->bus;
    snprintf(pci->id, sizeof pci->id, "00000000:%02X:00.0", card->bus);
    return SUCCESS;
}

int nvmlDeviceGetMigMode(void *handle, unsigned *current, unsigned *pending) {
    CARD;
    *current = *pending = card->mig;
    return SUCCESS;
}

typedef struct {
    unsigned pid;
    unsigned long long memory;
    unsigned gpu_instance, compute_instance;
} Process;

int nvmlDeviceGetComputeRunningProcesses_v3(void *handle, unsigned *count, Process *processes) {
    CARD;
    unsigned room = *count;
    *count = card->pid != 0;
    if (room < *count) return INSUFFICIENT_SIZE;
    if (*count) processes[0] = (Process){card->pid, card->used_mib << 20, UINT32_MAX, UINT32_MAX};
    return SUCCESS;
}

#endif
