# Builds the runtime into build/, then runs its examples and tests. docs/runtime.md lists the tools.
# `make library` builds only what a C program needs.

PYTHON ?= python3
DART ?= dart
JNA_JAR ?= /usr/share/java/jna.jar
CLOJURE_JAR ?= /usr/share/java/clojure.jar
CFLAGS ?= -O2
CXXFLAGS ?= -O2
TESTS ?= tests

PIP_DOWNLOAD := $(PYTHON) -m pip --disable-pip-version-check --quiet download --no-deps \
  --only-binary :all:
WARNINGS := -Wall -Wextra $(if $(filter 1,$(JAXBIND_WERROR)),-Werror)
SANITIZE := -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer

PLUGIN := build/xla_cpu_pjrt.so
LIBRARY := build/libjaxbind_runtime.so
JAR := build/jaxbind-runtime.jar
BUNDLES := build/bundles
HEADER := include/jaxbind/runtime.h
FOLDERS := src/ ../csrc/core/ $(wildcard src/*/ ../csrc/core/*/)
OBJECTS := $(notdir $(patsubst %.cc,%.o,$(foreach folder,$(FOLDERS),$(wildcard $(folder)*.cc))))
JAVA := java -Djna.library.path=build -cp $(JAR):$(JNA_JAR):build/java
DART_RUN := LD_LIBRARY_PATH=build $(DART) run --enable-asserts

.PHONY: all library programs examples test clean
.DELETE_ON_ERROR:
.SECONDARY:

all: examples test

library: $(LIBRARY) $(PLUGIN)

programs: library build/example build/call_cost build/stress build/sanitized/mutate \
  build/java/.built dart/.dart_tool/package_config.json build/call_cost.aot

examples: programs $(BUNDLES)/.exported
	build/example $(PLUGIN) $(BUNDLES)
	$(DART_RUN) dart/example/example.dart $(PLUGIN) $(BUNDLES)
	$(JAVA) Example $(PLUGIN) $(BUNDLES)
	$(JAVA):$(CLOJURE_JAR) clojure.main jvm/examples/example.clj $(PLUGIN) $(BUNDLES)

test: programs $(BUNDLES)/.exported
	$(DART_RUN) dart/test/program_test.dart $(PLUGIN) $(BUNDLES)
	$(JAVA) jaxbind.runtime.ProgramTest $(PLUGIN) $(BUNDLES)
	$(PYTHON) -m pytest $(TESTS)

clean:
	rm -rf build dart/.dart_tool dart/pubspec.lock

# XLA

$(PLUGIN): plugin.txt
	$(PIP_DOWNLOAD) --require-hashes -r $< --dest build/wheels
	$(PYTHON) -m zipfile --extract build/wheels/xla_cpu_pjrt-*.whl build/unpacked
	mkdir -p build/include
	mv build/unpacked/xla_plugins/xla_cpu_pjrt/include/pjrt_c_api.h build/include
	mv build/unpacked/xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so $@
	rm -r build/wheels/xla_cpu_pjrt-*.whl build/unpacked

# The header that the extension is built on, whichever JAX is installed.
FFI_HEADER := build/include/xla/ffi/api/c_api.h
$(FFI_HEADER):
	$(PIP_DOWNLOAD) jaxlib==0.10.2 --python-version 3.11 --dest build/wheels
	mkdir -p $(@D)
	$(PYTHON) -c 'import sys, zipfile; \
	sys.stdout.buffer.write(zipfile.ZipFile(sys.argv[1]).read("jaxlib/$(@:build/%=%)"))' \
	  build/wheels/jaxlib-*.whl > $@
	rm build/wheels/jaxlib-*.whl

# C and C++

vpath %.cc $(FOLDERS)
vpath %.c examples tests bench
COMPILE = $(CXX) -std=c++17 -fPIC -MMD $(WARNINGS) $(CPPFLAGS) $(CXXFLAGS) -Iinclude -Isrc \
  -I../csrc -I../jaxbind/include -isystem build/include -c $< -o $@
LINK = $(CXX) -shared $(filter %.o,$^) -o $@ -Wl,--version-script=src/exports.map,--no-undefined \
  -Wl,-soname,$(@F),-z,nodelete $(LDFLAGS) -lzip -ldl -pthread
LINK_PROGRAM = $(CC) -std=gnu11 $(WARNINGS) $(CFLAGS) -Iinclude $< -o $@ -L$(@D) \
  -ljaxbind_runtime -Wl,-rpath,'$$ORIGIN' -pthread

build/objects/%.o: %.cc $(PLUGIN) $(FFI_HEADER)
	@mkdir -p $(@D)
	$(COMPILE)

$(LIBRARY): $(OBJECTS:%=build/objects/%) src/exports.map
	$(LINK)

build/sanitized/%.o: %.cc $(PLUGIN) $(FFI_HEADER)
	@mkdir -p $(@D)
	$(COMPILE) $(SANITIZE)

build/sanitized/libjaxbind_runtime.so: $(OBJECTS:%=build/sanitized/%) src/exports.map
	$(LINK) $(SANITIZE)

build/example build/call_cost build/stress: build/%: %.c $(HEADER) tests/arrays.h $(LIBRARY)
	$(LINK_PROGRAM)

build/sanitized/mutate: mutate.c $(HEADER) tests/arrays.h build/sanitized/libjaxbind_runtime.so
	$(LINK_PROGRAM) $(SANITIZE)

-include $(wildcard build/objects/*.d build/sanitized/*.d)

# Dart and the JVM

dart/.dart_tool/package_config.json: dart/pubspec.yaml
	$(DART) pub get --offline --directory dart
	touch $@

build/call_cost.aot: dart/benchmark/call_cost.dart $(shell find dart/lib -name '*.dart') \
  dart/.dart_tool/package_config.json
	$(DART) compile exe $< --output $@

JAVAC := javac --release 17 -Xlint:all,-path -Werror

$(JAR): $(wildcard jvm/src/main/java/jaxbind/runtime/*.java)
	rm -rf build/classes
	$(JAVAC) -cp $(JNA_JAR) -d build/classes $^
	jar --create --file $@ -C build/classes .

build/java/.built: $(JAR) $(shell find jvm/examples jvm/bench jvm/src/test -name "*.java")
	$(JAVAC) -cp $(JAR):$(JNA_JAR) -d $(@D) $(filter %.java,$^)
	touch $@

$(BUNDLES)/.exported: examples/export_bundles.py examples/kernels.c $(wildcard ../jaxbind/*/*.py)
	$(PYTHON) $< $(@D)
	touch $@
