/* A library calls the functions of other libraries through a table of addresses, which the loader
 * has filled. Writing to that table works for code that is already built, such as LAPACK. Outside a
 * routine's call, each replacement does what the original does. */
#include "supervisor.h"

#ifdef __linux__
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined __x86_64__
#define IS_TABLE_ENTRY(type) ((type) == R_X86_64_JUMP_SLOT || (type) == R_X86_64_GLOB_DAT)
#elif defined __aarch64__
#define IS_TABLE_ENTRY(type) ((type) == R_AARCH64_JUMP_SLOT || (type) == R_AARCH64_GLOB_DAT)
#elif defined __powerpc64__
#define IS_TABLE_ENTRY(type) ((type) == R_PPC64_JMP_SLOT)
#endif

typedef struct {
  void* handle;
  const struct link_map* map;
  const Elf64_Phdr* segments;
  int n_segments, users;
  char *read_only, *read_only_end; /* what the loader has protected after filling it */
} Object;

static int find_segments(struct dl_phdr_info* info, size_t size, void* data) {
  Object* const object = data;
  (void)size;
  if (info->dlpi_addr != object->map->l_addr) return 0;
  object->segments = info->dlpi_phdr, object->n_segments = info->dlpi_phnum;
  for (const Elf64_Phdr* each = info->dlpi_phdr; each < info->dlpi_phdr + info->dlpi_phnum; ++each)
    if (each->p_type == PT_GNU_RELRO) {
      object->read_only = (char*)(info->dlpi_addr + each->p_vaddr);
      object->read_only_end = object->read_only + each->p_memsz;
    }
  return 1;
}

/* The handle is never closed, so the library stays loaded. */
static int open_object(Object* object, const char* name, int users) {
  *object = (Object){.handle = dlopen(name, RTLD_NOLOAD | RTLD_LAZY), .users = users};
  return object->handle && !dlinfo(object->handle, RTLD_DI_LINKMAP, &object->map) &&
         dl_iterate_phdr(find_segments, object);
}

static uintptr_t dynamic_value(const Object* object, Elf64_Sxword tag) {
  for (const Elf64_Dyn* each = object->map->l_ld; each->d_tag != DT_NULL; ++each)
    if (each->d_tag == tag) return each->d_un.d_val;
  return 0;
}

/* Some loaders add the library's base to these addresses, and some do not. */
static const void* dynamic_address(const Object* object, Elf64_Sxword tag) {
  const uintptr_t value = dynamic_value(object, tag), base = object->map->l_addr;
  return (const void*)(value < base ? value + base : value);
}

static char* page_of(const void* address) {
  return (char*)((uintptr_t)address & ~(uintptr_t)(getpagesize() - 1));
}

static void replace(const Object* object, void** entry, const Hook* hook) {
  if (hook->original) {
    void **const original = hook->original, *const found = dlsym(object->handle, hook->name);
    if (!*original) *original = found;
    if (!found || found != *original) return; /* it uses another copy of the runtime */
  }
  if (!hook->replacement || *entry == hook->replacement) return;
  char* const page = page_of(entry);
  const int is_protected =
      page >= page_of(object->read_only) && page < page_of(object->read_only_end);
  if (is_protected && mprotect(page, 1, PROT_READ | PROT_WRITE)) return;
  __atomic_store_n(entry, hook->replacement, __ATOMIC_RELEASE);
  if (is_protected) mprotect(page, 1, PROT_READ);
}

static const Hook* hook_for(const char* name, int users) {
  const Hook* const tables[] = {exit_hooks, heap_hooks, file_hooks, fortran_hooks, printing_hooks};
  for (size_t i = 0; i < sizeof tables / sizeof *tables; ++i)
    for (const Hook* hook = tables[i]; hook->name; ++hook)
      if (hook->users & users && !strcmp(hook->name, name)) return hook;
  return 0;
}

static void hook_table(const Object* object, Elf64_Sxword table, Elf64_Sxword size) {
  const Elf64_Sym* const symbols = dynamic_address(object, DT_SYMTAB);
  const char* const names = dynamic_address(object, DT_STRTAB);
  const Elf64_Rela* const entries = dynamic_address(object, table);
  for (size_t i = 0, n = dynamic_value(object, size) / sizeof *entries; i < n; ++i) {
    const Elf64_Sym* const symbol = &symbols[ELF64_R_SYM(entries[i].r_info)];
    if (!IS_TABLE_ENTRY(ELF64_R_TYPE(entries[i].r_info)) || symbol->st_shndx != SHN_UNDEF) continue;
    const Hook* const hook = hook_for(names + symbol->st_name, object->users);
    if (hook) replace(object, (void**)(object->map->l_addr + entries[i].r_offset), hook);
  }
}

static int has_name(const char* path, const char* const* starts) {
  const char* const name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
  while (*starts && strncmp(name, *starts, strlen(*starts))) ++starts;
  return *starts != 0;
}

/* Returns 0 if this is not the first time. Python's lock guards the list. */
static int note_as_hooked(const void* map) {
  static const void** hooked;
  static size_t count;
  for (size_t i = 0; i < count; ++i)
    if (hooked[i] == map) return 0;
  hooked = realloc(hooked, ++count * sizeof *hooked);
  hooked[count - 1] = map;
  return 1;
}

static void hook_object(const Object* object);

/* For a library that is loaded, and that jaxbind did not build. */
EXPORTED void jaxbind_hook_dependency(const char* name) {
  static const char* const system[] = {"libc.",    "ld-",        "ld64",   "libm.",
                                       "libgcc_s", "libpthread", "libdl.", "libpython",
                                       "libasan",  "libtsan",    0};
  static const char* const runtimes[] = {"libgfortran", "libstdc++", "libc++", 0};
  Object object;
  if (has_name(name, system)) return;
  if (open_object(&object, name, has_name(name, runtimes) ? RUNTIME : OTHER) &&
      note_as_hooked(object.map))
    hook_object(&object);
}

static void hook_object(const Object* object) {
  hook_table(object, DT_JMPREL, DT_PLTRELSZ);
  hook_table(object, DT_RELA, DT_RELASZ);
  const char* const names = dynamic_address(object, DT_STRTAB);
  for (const Elf64_Dyn* each = object->map->l_ld; each->d_tag != DT_NULL; ++each)
    if (each->d_tag == DT_NEEDED) jaxbind_hook_dependency(names + each->d_un.d_val);
}

/* Makes a loaded file a part of the library. Returns the address that it is loaded at. */
EXPORTED uintptr_t jaxbind_attach(Library* library, const char* path) {
  Object object;
  if (!open_object(&object, path, OWN)) return 0;
  if (dlsym(object.handle, "_FortranAioEndIoStatement")) object.users |= FLANG;
  note_as_hooked(object.map);
  hook_object(&object);
  for (const Elf64_Phdr* each = object.segments; each < object.segments + object.n_segments;
       ++each) {
    if (each->p_type != PT_LOAD || !(each->p_flags & PF_W)) continue;
    char *start = (char*)(object.map->l_addr + each->p_vaddr), *const end = start + each->p_memsz;
    char* const anonymous = page_of(start + each->p_filesz + getpagesize() - 1);
    if (start >= page_of(object.read_only) && start < object.read_only_end)
      start = object.read_only_end;
    if (start >= end) continue;
    library->ranges = realloc(library->ranges, ++library->n_ranges * sizeof(Range));
    library->ranges[library->n_ranges - 1] = (Range){start, (size_t)(end - start), anonymous};
  }
  return object.map->l_addr;
}
#else
EXPORTED void jaxbind_hook_dependency(const char* name) { (void)name; }
EXPORTED uintptr_t jaxbind_attach(Library* library, const char* path) {
  return (void)library, (void)path, 0;
}
#endif
