/* Old code prints why it stops, and then stops with no message. These hooks print as usual, and
 * keep the end of what a call has sent to the standard output and the standard error. */
#include "supervisor.h"

#include <errno.h>
#include <stdarg.h>
#include <sys/uio.h>
#include <unistd.h>

static Call* listener(int descriptor) {
  return descriptor == STDOUT_FILENO || descriptor == STDERR_FILENO ? running_call() : 0;
}

static int descriptor_of(const FILE* stream) {
  return stream == stdout ? STDOUT_FILENO : stream == stderr ? STDERR_FILENO : -1;
}

static void keep(int descriptor, const char* text, size_t size) {
  Call* const call = listener(descriptor);
  for (size_t i = size > MAX_PRINTED ? size - MAX_PRINTED : 0; call && i < size; ++i)
    call->printed[call->n_printed++ % MAX_PRINTED] = text[i] ? text[i] : ' ';
}

static ssize_t hooked_write(int descriptor, const void* data, size_t size) {
  return keep(descriptor, data, size), write(descriptor, data, size);
}

static ssize_t hooked_writev(int descriptor, const struct iovec* parts, int count) {
  for (int i = 0; i < count; ++i) keep(descriptor, parts[i].iov_base, parts[i].iov_len);
  return writev(descriptor, parts, count);
}

static size_t hooked_fwrite(const void* data, size_t size, size_t count, FILE* stream) {
  return keep(descriptor_of(stream), data, size * count), fwrite(data, size, count, stream);
}

static int hooked_fputs(const char* text, FILE* stream) {
  return keep(descriptor_of(stream), text, strlen(text)), fputs(text, stream);
}

static int hooked_fputc(int letter, FILE* stream) {
  return keep(descriptor_of(stream), &(char){(char)letter}, 1), fputc(letter, stream);
}

static int hooked_putchar(int letter) { return hooked_fputc(letter, stdout); }

static int hooked_puts(const char* text) {
  return keep(STDOUT_FILENO, text, strlen(text)), keep(STDOUT_FILENO, "\n", 1), puts(text);
}

static int hooked_vfprintf(FILE* stream, const char* format, va_list values) {
  if (listener(descriptor_of(stream))) {
    char text[MAX_PRINTED];
    va_list copy;
    va_copy(copy, values);
    if (vsnprintf(text, sizeof text, format, copy) > 0) keep(STDOUT_FILENO, text, strlen(text));
    va_end(copy);
  }
  return vfprintf(stream, format, values);
}

static int hooked_vprintf(const char* format, va_list values) {
  return hooked_vfprintf(stdout, format, values);
}

static int hooked_vfprintf_chk(FILE* stream, int level, const char* format, va_list values) {
  return (void)level, hooked_vfprintf(stream, format, values);
}

#define PRINT_TO(stream)                                     \
  va_list values;                                            \
  va_start(values, format);                                  \
  const int count = hooked_vfprintf(stream, format, values); \
  va_end(values);                                            \
  return count

static int hooked_printf(const char* format, ...) { PRINT_TO(stdout); }
static int hooked_fprintf(FILE* stream, const char* format, ...) { PRINT_TO(stream); }
static int hooked_printf_chk(int level, const char* format, ...) {
  (void)level;
  PRINT_TO(stdout);
}

static int hooked_fprintf_chk(FILE* stream, int level, const char* format, ...) {
  (void)level;
  PRINT_TO(stream);
}

static void hooked_perror(const char* text) {
  const int has_text = text && *text;
  hooked_fprintf(stderr, "%s%s%s\n", has_text ? text : "", has_text ? ": " : "", strerror(errno));
}

/* flang's runtime holds its output back, except on a terminal. A restore would then lose it. */
static int hooked_isatty(int descriptor) {
  return descriptor == STDOUT_FILENO || isatty(descriptor);
}

const Hook printing_hooks[] = {
    {"write", hooked_write, ALL, 0},
    {"writev", hooked_writev, ALL, 0},
    {"fwrite", hooked_fwrite, ALL, 0},
    {"fputs", hooked_fputs, ALL, 0},
    {"fputc", hooked_fputc, ALL, 0},
    {"putc", hooked_fputc, ALL, 0},
    {"putchar", hooked_putchar, ALL, 0},
    {"puts", hooked_puts, ALL, 0},
    {"printf", hooked_printf, ALL, 0},
    {"fprintf", hooked_fprintf, ALL, 0},
    {"vprintf", hooked_vprintf, ALL, 0},
    {"vfprintf", hooked_vfprintf, ALL, 0},
    {"__printf_chk", hooked_printf_chk, ALL, 0},
    {"__fprintf_chk", hooked_fprintf_chk, ALL, 0},
    {"__vfprintf_chk", hooked_vfprintf_chk, ALL, 0},
    {"perror", hooked_perror, ALL, 0},
    {"isatty", hooked_isatty, FLANG, 0},
    {0},
};
