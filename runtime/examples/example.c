/* Runs the bundles of export_bundles.py: example PLUGIN FOLDER */
#include <jaxbind/runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *plugin, *folder;

static void require(int condition, const char* message) {
  if (condition) return;
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void check(jaxbind_status status) { require(status == JAXBIND_OK, jaxbind_last_error()); }

static const char* in_folder(const char* name) {
  static char path[4096];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  return path;
}

static void scaled_dot(void) {
  jaxbind_program* program;
  check(jaxbind_load(plugin, in_folder("dot.jaxbind"), &program));
  float x[] = {1, 2, 3, 4}, y[] = {1, 2, 1, 1}, z = 2, result[4];
  const int64_t shape[] = {2, 2};
  const jaxbind_buffer inputs[] = {
      {x, "float32", shape, 2}, {y, "float32", shape, 2}, {&z, "float32", NULL, 0}};
  const jaxbind_buffer output = {result, "float32", shape, 2};
  check(jaxbind_run(program, inputs, 3, &output, 1));
  jaxbind_free(program);

  printf("C: dot(x, y) / z = [[%g, %g], [%g, %g]]\n", result[0], result[1], result[2], result[3]);
  require(memcmp(result, (float[]){1.5, 2, 3.5, 5}, sizeof result) == 0, "That is wrong.");
}

static void value_and_gradient(void) {
  jaxbind_program* program;
  check(jaxbind_load(plugin, in_folder("loss.jaxbind"), &program));
  double x[] = {0.5, -1.25, 2, 3.5}, results[5], expected[5];
  const int64_t shape[] = {4};
  const jaxbind_buffer input = {x, "float64", shape, 1};
  const jaxbind_buffer outputs[] = {{results, "float64", NULL, 0},
                                    {results + 1, "float64", shape, 1}};
  check(jaxbind_run(program, &input, 1, outputs, 2));
  jaxbind_free(program);

  FILE* file = fopen(in_folder("loss.expected"), "rb");
  require(file && fread(expected, sizeof expected, 1, file) == 1, "Cannot read loss.expected.");
  fclose(file);
  require(memcmp(results, expected, sizeof results) == 0, "The results differ from jax.jit's.");
  printf("C: loss %.17g and its gradient equal jax.jit's, bit for bit\n", results[0]);
}

int main(int argc, char** argv) {
  require(argc == 3, "usage: example PLUGIN FOLDER");
  plugin = argv[1];
  folder = argv[2];
  scaled_dot();
  value_and_gradient();
  return 0;
}
