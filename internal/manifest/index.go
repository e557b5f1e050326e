package manifest

import "slices"

// index finds things by a key and a namespace. A whole cluster has thousands of each kind,
// often under one name in many namespaces, so nothing is found by going through them all.
type index[T any] map[[2]string][]T

const everyNamespace = "*"

func (x index[T]) add(namespace, key string, t T) {
	for _, at := range [][2]string{{namespace, key}, {everyNamespace, key}} {
		x[at] = append(x[at], t)
	}
}

// parts allows for objects that name no namespace, and so can be applied to any.
func (x index[T]) parts(namespace, key string) (own, unplaced []T) {
	if namespace == "" {
		return x[[2]string{everyNamespace, key}], nil
	}
	return x[[2]string{namespace, key}], x[[2]string{"", key}]
}

func (x index[T]) get(namespace, key string) []T {
	own, unplaced := x.parts(namespace, key)
	return slices.Concat(own, unplaced)
}

func (x index[T]) count(namespace, key string) int {
	own, unplaced := x.parts(namespace, key)
	return len(own) + len(unplaced)
}
