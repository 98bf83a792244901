# Builds libtensorn, without Python.
#   make            the shared library       SANITIZE=1  with ASan and UBSan
#   make test       the C tests and example  OPENMP=0    single-threaded
#   make install    under DESTDIR and PREFIX WERROR=1    warnings are errors
#                                            RUN=...     an emulator that runs the tests
BUILD ?= ../build/ccore$(if $(SANITIZE),-sanitize)
PREFIX ?= /usr/local
ifndef OPENMP
OPENMP := $(shell $(CC) -fopenmp -include omp.h -E -x c /dev/null >/dev/null 2>&1 && echo 1)
endif
TARGET := $(shell $(CC) -dumpmachine)

# Results must not depend on what the compiler chooses to contract.
FLAGS := -std=c11 -D_GNU_SOURCE -Wall -Wextra -fPIC -fvisibility=hidden -pthread \
	-ffp-contract=off -fno-math-errno -fno-strict-aliasing -fopenmp-simd -I. -Iinclude -I../cuda
FLAGS += $(if $(filter 1,$(OPENMP)),-fopenmp) $(if $(WERROR),-Werror)
ifdef SANITIZE
override CFLAGS := -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all $(CFLAGS)
else
override CFLAGS := -O2 $(CFLAGS)
endif

# Each file in a family's kernels/ is compiled once for each instruction set.
ISAS := baseline $(if $(filter x86_64-%,$(TARGET)),avx2 avx512)
FLAGS_avx2 := -mavx2 -mfma -mf16c -mbmi -mbmi2
FLAGS_avx512 := $(FLAGS_avx2) -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512

# GCC interleaves the long chains of unrolled mathematical functions only if it is asked to.
SCHEDULE := $(if $(findstring clang,$(shell $(CC) --version)),,-fschedule-insns -fsched-pressure)
UNROLLED := map/kernels/loops_float32 map/kernels/loops_float64 rows/kernels/rows \
	attention/kernels/attention
$(foreach isa,avx2 avx512,$(patsubst %,$(BUILD)/cpu/%.$(isa).o,$(UNROLLED))): FLAGS += $(SCHEDULE)

ifneq (,$(findstring darwin,$(TARGET)))
LIBRARY := $(BUILD)/libtensorn.dylib
LINK := -dynamiclib -install_name @rpath/libtensorn.dylib
else
LIBRARY := $(BUILD)/libtensorn.so
LINK := -shared -Wl,-soname,libtensorn.so -Wl,-Bsymbolic-functions -Wl,--no-undefined
endif

KERNELS := $(wildcard cpu/*/kernels/*.c)
OBJECTS := $(foreach isa,$(ISAS),$(KERNELS:%.c=$(BUILD)/%.$(isa).o)) \
	$(patsubst %.c,$(BUILD)/%.o,$(wildcard $(foreach layer,core ops cpu cuda,$(layer)/*.c $(layer)/*/*.c)))
TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/test_*.c))
LIBS := -lm -ldl

.PHONY: all test install clean
all: $(LIBRARY)

$(LIBRARY): $(OBJECTS)
	$(CC) $(FLAGS) $(CFLAGS) $(LDFLAGS) $(LINK) -o $@ $^ $(LIBS)

$(BUILD)/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(FLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

define KERNEL_RULE
$(BUILD)/%.$(1).o: %.c Makefile
	@mkdir -p $$(@D)
	$$(CC) $$(FLAGS) $$(CFLAGS) $$(FLAGS_$(1)) -DTN_ISA=$(1) -MMD -MP -c -o $$@ $$<
endef
$(foreach isa,$(ISAS),$(eval $(call KERNEL_RULE,$(isa))))

# Tests link the objects, so they reach internal functions. The example sees only what users do.
$(BUILD)/tests/%: tests/%.c tests/check.h $(OBJECTS)
	@mkdir -p $(@D)
	$(CC) $(FLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $< $(OBJECTS) $(LIBS)

$(BUILD)/strided: ../examples/strided.c $(LIBRARY)
	$(CC) -std=c11 -Wall -Wextra -pedantic $(CFLAGS) -Iinclude -o $@ $< \
		-L$(BUILD) -ltensorn -Wl,-rpath,$(abspath $(BUILD))

test: $(TESTS) $(BUILD)/strided
	@set -e; for isa in $(ISAS); do for test in $(TESTS); do \
		printf '%s, up to %s: ' $$(basename $$test) $$isa; TENSORN_ISA=$$isa $(RUN) $$test; \
	done; done
	$(RUN) $(BUILD)/strided | diff - tests/strided.expected

VERSION = $(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' ../tensorn/__init__.py)
INSTALLED = $(DESTDIR)$(PREFIX)

install: $(LIBRARY)
	install -d "$(INSTALLED)/include/tensorn" "$(INSTALLED)/lib/pkgconfig"
	install -m 644 include/tensorn/*.h "$(INSTALLED)/include/tensorn"
	install -m 755 $(LIBRARY) "$(INSTALLED)/lib"
	sed -e 's|@PREFIX@|$(PREFIX)|' -e 's|@VERSION@|$(VERSION)|' tensorn.pc.in \
		> "$(INSTALLED)/lib/pkgconfig/tensorn.pc"

clean:
	rm -rf $(BUILD)

-include $(OBJECTS:.o=.d)
