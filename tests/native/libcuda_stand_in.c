// Enough of a CUDA driver for cuda-bindings to load a kernel and launch it. It prints what it is asked.
#include <stdio.h>
#include <string.h>

static void* current;
static int shared_allowed = 48 << 10;

static int succeed(void) { return 0; }
static int get_device(int* device, int index) { return *device = index, 0; }
static int get_attribute(int* value, int which, int device) {
  return *value = which == 75 ? 8 : which == 76 ? 6 : which == 97 ? 99 << 10 : -1, 0;
}
static int retain(void** context, int device) { return *context = (void*)0xc0, 0; }
static int get_current(void** context) { return *context = current, 0; }
static int push(void* context) { return current = context, 0; }
static int pop(void** context) { return *context = current, current = NULL, 0; }
static int load(void** module, const char* image) { return !current ? 201 : memcmp(image, "\177ELF", 4) ? 200 : 0; }
static int get_function(void** function, void* module, const char* name) {
  return printf("function %s\n", name), *function = (void*)0xf0, 0;
}
static int set_attribute(void* function, int which, int value) { return shared_allowed = value, which != 8; }
static int launch(void* function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                  int shared, void* stream, void** arguments, void** extra) {
  if (!current) return 201;
  if (function != (void*)0xf0 || shared > shared_allowed || extra) return 1;
  if (gx == 13) return 719;
  printf("launch %u %u %u %u %u %u %d %p: %d %g %g\n", gx, gy, gz, bx, by, bz, shared, stream,
         *(char*)arguments[0], **(float**)arguments[1], *(double*)arguments[2]);
  return fflush(stdout);
}

int cuGetProcAddress_v2(const char* name, void** found, int version, unsigned long long flags, int* status) {
  static const struct { const char* name; void* function; } table[] = {
      {"cuInit", succeed}, {"cuDeviceGet", get_device}, {"cuDeviceGetAttribute", get_attribute},
      {"cuDevicePrimaryCtxRetain", retain}, {"cuCtxGetCurrent", get_current}, {"cuCtxPushCurrent", push},
      {"cuCtxPopCurrent", pop}, {"cuModuleLoadData", load}, {"cuModuleGetFunction", get_function},
      {"cuFuncSetAttribute", set_attribute}, {"cuLaunchKernel", launch}};
  *found = NULL;
  for (unsigned i = 0; i < sizeof table / sizeof *table; ++i)
    if (!strcmp(name, table[i].name)) *found = table[i].function;
  return 0;
}
