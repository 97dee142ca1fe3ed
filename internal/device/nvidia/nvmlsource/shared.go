package nvmlsource

import (
	"sync"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// loading guards libraries, and serializes Init, Shutdown and the lookup of symbols, which go-nvml does not.
var loading sync.Mutex

// libraries holds what the running sources use, by path. They share it because go-nvml rewrites package variables
// whenever it loads a library, which would race with another source's calls.
var libraries = map[string]*sharedLibrary{}

type sharedLibrary struct {
	nvml.Interface
	sources int
}

// useLibrary returns the library at a path, and the function that ends its use.
func useLibrary(path string) (lib nvml.Interface, release func()) {
	loading.Lock()
	defer loading.Unlock()
	if libraries[path] == nil {
		libraries[path] = &sharedLibrary{Interface: nvml.New(nvml.WithLibraryPath(path))}
	}
	shared := libraries[path]
	shared.sources++
	return shared.Interface, func() {
		loading.Lock()
		defer loading.Unlock()
		shared.sources--
		if shared.sources == 0 {
			delete(libraries, path)
		}
	}
}
