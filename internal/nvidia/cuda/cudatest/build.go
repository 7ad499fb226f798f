package cudatest

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// The sources, from the module's root.
const (
	simulatedDir = "internal/nvidia/cuda/simulated"
	probeSource  = "internal/nvidia/cuda/cudatest/probe.cu"
	kernelsDir   = "internal/exec/device/kernels"
)

var (
	commonFlags = []string{"-std=c++17", "-fPIC", "-fvisibility=hidden", "-pthread"}
	kernelFlags = []string{
		"-O2", "-ffp-contract=off", "-fno-strict-aliasing", "-fsanitize=alignment", "-fno-sanitize-recover=alignment", "-I.",
	}
)

// Dir builds the simulated libcuda.so.1 and libnvidia-ml.so.1, unless they are cached, and gives
// their directory.
func Dir() (string, error) { return buildOnce() }

var buildOnce = sync.OnceValues(func() (string, error) {
	b, err := newBuilder()
	if err != nil {
		return "", fmt.Errorf("cannot build the simulated CUDA driver: %w", err)
	}
	defer func() { _ = b.lock.Close() }()

	objects := []string{b.compile("driver.o", []string{simulatedDir + "/*.cpp", simulatedDir + "/*.h", "internal/nvidia/cuda/abi.h"},
		"-O1", "-Wall", "-c", simulatedDir+"/driver.cpp")}
	for _, source := range b.glob(probeSource, kernelsDir+"/*.cu") {
		inputs := []string{filepath.Dir(source) + "/*.cu*", simulatedDir + "/prelude.h", simulatedDir + "/catalog.cpp"}
		objects = append(objects, b.compile("kernels.o", inputs,
			append(slices.Clone(kernelFlags), fmt.Sprintf("-DKERNEL_SOURCE=%q", source), "-c", simulatedDir+"/catalog.cpp")...))
	}
	nvml := b.compile("nvml.o", []string{simulatedDir + "/nvml.cpp", simulatedDir + "/machine.h"}, "-Wall", "-c", simulatedDir+"/nvml.cpp")

	dir := filepath.Join(b.cache, b.digest(nil, append(objects, nvml)))
	b.link(dir, "libcuda.so.1", objects...)
	b.link(dir, "libnvidia-ml.so.1", nvml)
	if b.err != nil {
		return "", fmt.Errorf("cannot build the simulated CUDA driver: %w", b.err)
	}
	return dir, nil
})

// builder keeps its first error and does nothing after it.
type builder struct {
	root, cache string
	lock        *os.File // so that test binaries that start together compile once
	err         error
}

func newBuilder() (*builder, error) {
	root, err := moduleRoot()
	if err != nil {
		return nil, err
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = filepath.Join(root, "build")
	}
	b := &builder{root: root, cache: filepath.Join(cache, "gompi", "simulated-"+runtime.GOARCH)}
	if err := os.MkdirAll(b.cache, 0o755); err != nil {
		return nil, err
	}
	if b.lock, err = os.Open(b.cache); err != nil {
		return nil, err
	}
	for {
		if b.err = unix.Flock(int(b.lock.Fd()), unix.LOCK_EX); !errors.Is(b.err, unix.EINTR) {
			return b, nil
		}
	}
}

func moduleRoot() (string, error) {
	_, thisFile, _, _ := runtime.Caller(0)
	workDir, _ := os.Getwd()
	for _, start := range []string{thisFile, workDir} {
		for dir := start; filepath.IsAbs(dir) && dir != "/"; dir = filepath.Dir(dir) {
			if _, err := os.Stat(filepath.Join(dir, probeSource)); err == nil {
				return dir, nil
			}
		}
	}
	return "", errors.New("its source is not here: run the test inside a clone of gompi")
}

func (b *builder) glob(patterns ...string) (paths []string) {
	for _, pattern := range patterns {
		matches, _ := fs.Glob(os.DirFS(b.root), pattern)
		paths = append(paths, matches...)
	}
	return paths
}

func (b *builder) digest(inputs, args []string) string {
	all := fmt.Appendf(nil, "%q %q", commonFlags, args)
	for _, path := range b.glob(inputs...) {
		content, err := os.ReadFile(filepath.Join(b.root, path))
		b.err = cmp.Or(b.err, err)
		all = fmt.Appendf(all, "%s %d %s", path, len(content), content)
	}
	return fmt.Sprintf("%.10x", sha256.Sum256(all))
}

func (b *builder) compile(name string, inputs []string, args ...string) string {
	object := filepath.Join(b.cache, b.digest(inputs, args)+"-"+name)
	b.produce(object, args)
	return object
}

func (b *builder) link(dir, name string, objects ...string) {
	b.produce(filepath.Join(dir, name), append([]string{"-shared", "-Wl,-soname," + name, "-Wl,-Bsymbolic,-z,defs,-z,nodelete"}, objects...))
}

func (b *builder) produce(output string, args []string) {
	if _, err := os.Stat(output); err == nil || b.err != nil {
		return
	}
	if b.err = os.MkdirAll(filepath.Dir(output), 0o755); b.err != nil {
		return
	}
	partial := output + ".partial"
	compiler := exec.Command("g++", slices.Concat(commonFlags, args, []string{"-o", partial})...)
	compiler.Dir = b.root
	if messages, err := compiler.CombinedOutput(); err != nil {
		b.err = fmt.Errorf("g++: %w\n%s", err, messages)
		return
	}
	b.err = os.Rename(partial, output)
}
