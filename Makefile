# docs/building.md describes the targets and these options.
NVCC      ?= $(firstword $(shell command -v nvcc) $(wildcard /usr/local/cuda/bin/nvcc))
CUDA      ?= $(if $(NVCC),1,0)
CUDA_ARCH ?= $(or $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | tr -d . | grep -xEm1 '[0-9]+'),90)
DNNL      ?= 1
MARCH     ?= native
WERROR    ?= 0
SANITIZE  ?= 0
BUILD     ?= build
BIN       ?= .
VERSION   := 0.1.0

MAKEFLAGS += -j$(shell nproc) --no-builtin-rules
.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all test examples fashion-mnist clean FORCE

all: $(BIN)/train_mlp $(BIN)/lesson

# ---- Libraries: what is not installed is unpacked into .deps/

ifneq ($(MAKECMDGOALS),clean)
  ifneq ($(shell CXX='$(CXX)' DNNL=$(DNNL) scripts/deps.sh >&2 && echo found),found)
    $(error some libraries are missing)
  endif
endif
DEPS_INCLUDE := $(wildcard .deps/usr/include .deps/usr/include/*-linux-gnu)
DEPS_LIB     := $(abspath $(wildcard .deps/usr/lib/*-linux-gnu .deps/lib/*-linux-gnu))

# ---- Flags

OPTIMIZE := -O1
HOST_FLAGS := -std=c++20 -Isrc $(DEPS_INCLUDE:%=-isystem %) -march=$(MARCH) -fopenmp -fPIC -fno-semantic-interposition \
  -Wall -Wextra -Wno-missing-field-initializers $(if $(filter 1,$(WERROR)),-Werror) \
  $(if $(filter 1,$(SANITIZE)),-g1 -fsanitize=address -fsanitize=undefined -fno-sanitize-recover=all) $(CXXFLAGS)
LIBS := $(DEPS_LIB:%=-L%) $(foreach dir,$(DEPS_LIB),-Xlinker --disable-new-dtags -Xlinker -rpath=$(dir)) \
  -lfmt -lz -lcsv -lexif $(if $(filter 1,$(DNNL)),-ldnnl) $(LDFLAGS)

# Only the loops need a high level, and the rest builds much faster without it. Neither -fno flag changes a result:
# they let the compiler vectorise a loop that holds a square root or a choice.
$(BUILD)/src/cpu/%.o: OPTIMIZE := -O2 -ftree-vectorize -fvect-cost-model=dynamic -fno-math-errno -fno-trapping-math
$(BUILD)/src/data/%.o $(BUILD)/src/readers.o: OPTIMIZE := -O2
$(BUILD)/tests/%.o $(BUILD)/src/lesson/%.o $(BUILD)/src/check/ops.o: OPTIMIZE := -O0

ifeq ($(CUDA),1)
  ifeq ($(NVCC),)
    $(error CUDA=1 needs nvcc: put it on the PATH, set NVCC=, or build with CUDA=0)
  endif
  CUDA_ROOT := $(abspath $(dir $(realpath $(shell command -v $(NVCC))))..)
  CUDA_LIB  := $(wildcard $(CUDA_ROOT)/lib64 $(CUDA_ROOT)/lib $(CUDA_ROOT)/targets/*/lib)
  NVCC_FLAGS := -std=c++20 -O3 -Isrc -Ikernels --expt-relaxed-constexpr -Xcompiler -fPIC,-Wall \
    $(foreach arch,$(CUDA_ARCH),-gencode arch=compute_$(arch),code=sm_$(arch)) \
    -gencode arch=compute_$(lastword $(CUDA_ARCH)),code=compute_$(lastword $(CUDA_ARCH)) \
    $(if $(filter 1,$(WERROR)),-Werror all-warnings -Xcompiler -Werror) $(NVCCFLAGS)
  LIBS += $(CUDA_LIB:%=-L%) $(foreach dir,$(CUDA_LIB),-Xlinker -rpath=$(dir)) -lcublasLt -lcudart_static -ldl -lrt
endif

# ---- Objects. Each kernel file is compiled twice: by nvcc for a card, and as plain C++ for the simulated device.

objects = $(patsubst %,$(BUILD)/%.o,$(basename $(wildcard $(1))))
KERNELS := $(wildcard kernels/day*.cu kernels/mine/*.cu)
LIBRARY := $(call objects,$(foreach part,device cpu tensor backend autograd nn data simulator,src/$(part)/*.cpp)) \
  $(KERNELS:%.cu=$(BUILD)/%.simulated.o) $(if $(filter 1,$(CUDA)),$(patsubst %.cu,$(BUILD)/%.cuda.o,$(KERNELS) kernels/runtime.cu))
LIBRARY := $(filter-out %/product_$(if $(filter 1,$(DNNL)),plain,dnnl).o,$(LIBRARY))
READERS := $(filter-out %/batches.cpp %/stb.cpp,$(sort $(wildcard src/data/*.cpp)))
LIBRARY := $(filter-out $(call objects,$(READERS)),$(LIBRARY)) $(BUILD)/src/readers.o
APP     := $(call objects,src/app/*.cpp)
CHECK   := $(call objects,src/check/*.cpp)
LESSON  := $(call objects,src/lesson/*.cpp)
TESTS   := $(call objects,tests/*.cpp) $(if $(filter 1,$(CUDA)),$(patsubst %.cu,$(BUILD)/%.cuda.o,$(wildcard tests/*.cu)))
EXAMPLES := $(patsubst %.cpp,$(BUILD)/%,$(filter-out examples/train_mlp.cpp,$(wildcard examples/*.cpp)))

# A stamp holds a command's flags, and changes only when they do.
$(BUILD)/host.stamp: FLAGS = $(CXX) $(HOST_FLAGS)
$(BUILD)/cuda.stamp: FLAGS = $(NVCC) $(NVCC_FLAGS)
$(BIN)/build/link.stamp: FLAGS = $(LIBS) $(LIBRARY) $(APP) $(CHECK) $(LESSON) $(TESTS)
%.stamp: FORCE
	@mkdir -p $(@D); echo '$(FLAGS)' | cmp -s - $@ || echo '$(FLAGS)' > $@

$(BUILD)/%.o: %.cpp $(BUILD)/host.stamp
	@mkdir -p $(@D); echo "  c++   $<"
	@$(CXX) $(HOST_FLAGS) $(OPTIMIZE) -MMD -MP -c $< -o $@

# The readers use the same library templates over and over, so together they compile in a third of the time.
$(BUILD)/src/readers.o: $(READERS) $(BUILD)/host.stamp
	@mkdir -p $(@D); echo "  c++   src/data/*.cpp"; printf '#include "%s"\n' $(READERS:src/%=%) > $(@:.o=.cpp)
	@$(CXX) $(HOST_FLAGS) $(OPTIMIZE) -MMD -MP -c $(@:.o=.cpp) -o $@

$(BUILD)/%.simulated.o: %.cu $(BUILD)/host.stamp
	@mkdir -p $(@D); echo "  c++   $<"
	@$(CXX) $(HOST_FLAGS) $(OPTIMIZE) -Ikernels -fno-strict-aliasing -Wno-unknown-pragmas -MMD -MP -x c++ -c $< -o $@

$(BUILD)/%.cuda.o: %.cu $(BUILD)/cuda.stamp
	@mkdir -p $(@D); echo "  nvcc  $<"
	@$(LAUNCHER) $(NVCC) $(NVCC_FLAGS) $(DEPS_INCLUDE:%=-isystem %) -MMD -MP -MF $(@:.o=.d) -c $< -o $@

-include $(wildcard $(BUILD)/*/*.d $(BUILD)/*/*/*.d)

# ---- Programs

LINKED := $(LIBRARY) $(BIN)/build/link.stamp
link = @mkdir -p $(@D); echo "  link  $@"; $(CXX) $(HOST_FLAGS) $(filter %.o,$^) $(LIBS) -o $@

$(BIN)/train_mlp: $(APP) $(BUILD)/examples/train_mlp.o $(LINKED)
	$(link)
$(BIN)/lesson: $(LESSON) $(CHECK) $(LINKED)
	$(link)
$(BUILD)/run_tests: $(TESTS) $(CHECK) $(APP) $(LINKED)
	$(link)
$(EXAMPLES): $(BUILD)/%: $(BUILD)/%.o $(LINKED)
	$(link)

examples: $(EXAMPLES)

$(BUILD)/doc_examples.cpp: tests/doc_examples.awk $(wildcard README.md docs/*.md)
	@mkdir -p $(@D); awk -f $^ > $@
$(BUILD)/tests/doc_examples.o: $(BUILD)/doc_examples.cpp $(BUILD)/host.stamp
	@mkdir -p $(@D); echo "  c++   the examples in the docs"
	@$(CXX) $(HOST_FLAGS) -Wno-unused -MMD -MP -c $< -o $@

test: all examples $(BUILD)/run_tests $(BUILD)/tests/doc_examples.o
	@DAYLIGHT_BIN=$(BIN) $(BUILD)/run_tests

fashion-mnist:
	scripts/fashion_mnist.sh data/fashion-mnist

clean:
	rm -rf $(BUILD) $(BIN)/train_mlp $(BIN)/lesson
