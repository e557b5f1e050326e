// Command release builds shutdownproxy's images and archives with Go alone: no container engine, no registry.
// The same source and Go version give the same bytes.
//
//	release image [flags]           the images of shutdownproxy and of the sample app, for this machine's architecture
//	release dist  [flags]           archives for Linux and macOS, the image of shutdownproxy, and checksums
//	release pack  [flags] FILE...   an image of the given static programs, the first as its entrypoint
//
// With -controller-name, image and dist also write the controller's image, and dist its chart.
// It prints each file that it writes, followed for an image by its name.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

const usage = "usage: release image|dist|pack [flags]; add -h for a command's flags"

var (
	architectures = []string{"amd64", "arm64"}
	systems       = []string{"linux", "darwin"}

	// A version goes into file names and the linker's flags.
	validVersion = regexp.MustCompile(`^[0-9A-Za-z][0-9A-Za-z._+-]*$`)
)

func main() {
	err := run(os.Args[1:], goBuild, os.Stdout)
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func run(args []string, compile compiler, stdout io.Writer) error {
	if len(args) == 0 {
		return errors.New(usage)
	}
	r := release{compile: compile, stdout: stdout}
	command := args[0]
	flags := flag.NewFlagSet(command, flag.ContinueOnError)
	flags.StringVar(&r.name, "name", "shutdownproxy:dev", "the image's name; "+digestMark+" stands for the start of its digest")
	flags.StringVar(&r.out, "out", "../dist", "the folder to write to")
	// An image is usually wanted for a cluster on this machine, and each further architecture compiles for minutes.
	arch := runtime.GOARCH
	if command != "image" {
		arch = strings.Join(architectures, ",")
	}
	if command != "pack" {
		flags.StringVar(&r.root, "root", "..", "the repository")
		flags.StringVar(&r.version, "version", "", "the version that the binary reports (default dev)")
		flags.StringVar(&r.controllerName, "controller-name", "", "also build the controller's image, with this name")
		flags.StringVar(&arch, "arch", arch, "architectures; an engine that keeps only one loads the first")
	}
	var action func() error
	switch command {
	case "image":
		flags.StringVar(&r.appName, "app-name", "shutdownproxy-example:dev", "the name of the sample app's image")
		flags.StringVar(&r.binary, "binary", "", "use this shutdownproxy binary instead of compiling one; needs a single -arch")
		action = r.images
	case "dist":
		action = r.dist
	case "pack":
		action = func() error { return r.pack(flags.Args()) }
	default:
		return fmt.Errorf("unknown command %q; %s", command, usage)
	}
	if err := flags.Parse(args[1:]); err != nil {
		return err
	}
	if command != "pack" && flags.NArg() > 0 {
		return fmt.Errorf("%s takes only flags, not %q", command, flags.Arg(0))
	}
	r.version = cmp.Or(r.version, "dev")
	r.arches = strings.Split(arch, ",")
	if err := r.validate(); err != nil {
		return err
	}
	return action()
}

// validate runs before the compiler, so that a slip costs no minutes.
func (r *release) validate() error {
	if !validVersion.MatchString(r.version) {
		return fmt.Errorf("-version %q: use only letters, digits and . _ + -", r.version)
	}
	for i, arch := range r.arches {
		if !slices.Contains(architectures, arch) || slices.Index(r.arches, arch) != i {
			return fmt.Errorf("-arch %q: give %s or both, once each", arch, strings.Join(architectures, ", "))
		}
	}
	if r.binary != "" && len(r.arches) > 1 {
		return errors.New("-binary holds one architecture: name it with -arch")
	}
	for _, name := range []string{r.name, cmp.Or(r.appName, r.name), cmp.Or(r.controllerName, r.name)} {
		if _, err := qualify(strings.ReplaceAll(name, digestMark, "0")); err != nil {
			return err
		}
	}
	return nil
}
