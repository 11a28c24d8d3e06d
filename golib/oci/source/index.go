package source

import (
	"cmp"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/sys/cpu"

	"deltabox/golib/fault"
)

var ourPlatform = v1.Platform{OS: "linux", Architecture: "amd64"}

// platformOf takes ours for what an image does not say.
func platformOf(said *v1.Platform) v1.Platform {
	if said == nil {
		return ourPlatform
	}
	return v1.Platform{OS: cmp.Or(said.OS, ourPlatform.OS), Architecture: cmp.Or(said.Architecture, ourPlatform.Architecture), Variant: said.Variant}
}

// beyondProcessor has the levels of the instruction set that this machine lacks.
var beyondProcessor = map[string]bool{
	"v2": !cpu.X86.HasSSE42 || !cpu.X86.HasPOPCNT || !cpu.X86.HasCX16,
	"v3": !cpu.X86.HasAVX2 || !cpu.X86.HasBMI2 || !cpu.X86.HasFMA,
	"v4": !cpu.X86.HasAVX512BW || !cpu.X86.HasAVX512DQ || !cpu.X86.HasAVX512VL,
}

func runsHere(platform v1.Platform) bool {
	return platform.Satisfies(ourPlatform) && !beyondProcessor[platform.Variant]
}

func otherPlatform(platforms ...string) error {
	return fault.New(fault.HostUnsupported, "it is built for %s, which this machine cannot run: DeltaBox runs linux/amd64, up to the processor's level",
		strings.Join(platforms, ", "))
}

// candidates gives the entries of an index that may suit this machine, the best first. Equals keep their order,
// since the specification says to take the first that matches.
func candidates(data []byte) (suitable []v1.Descriptor, _ error) {
	var index v1.IndexManifest
	if err := decode("manifest", data, &index); err != nil {
		return nil, err
	}
	var others []string
	seen := map[v1.Hash]bool{}
	for _, one := range index.Manifests {
		switch platform := platformOf(one.Platform); {
		case !isImage(one) || platform.OS == "unknown":
		case !runsHere(platform):
			others = append(others, platform.String())
		case !seen[one.Digest]:
			suitable, seen[one.Digest] = append(suitable, one), true
		}
	}
	if len(suitable) == 0 && len(others) > 0 {
		return nil, otherPlatform(others...)
	} else if len(suitable) == 0 {
		return nil, invalid("its index lists no image")
	}
	slices.SortStableFunc(suitable, compareFit)
	return suitable, nil
}

// isImage passes over attestations, signatures and what else an index may list. An index of images counts as one.
func isImage(entry v1.Descriptor) bool {
	return (entry.MediaType == "" || entry.MediaType.IsImage() || entry.MediaType.IsIndex() || entry.MediaType.IsSchema1()) &&
		(entry.ArtifactType == "" || types.MediaType(entry.ArtifactType).IsConfig()) &&
		entry.Annotations["vnd.docker.reference.type"] == ""
}

// compareFit prefers an entry that demands no feature, and then the lowest level of the instruction set: that gives
// a tag the same image on every machine, and so lets checkpoints move. Last comes one that names no platform.
func compareFit(a, b v1.Descriptor) int {
	features := func(entry v1.Descriptor) int { return len(cmp.Or(entry.Platform, &ourPlatform).OSFeatures) }
	level := func(entry v1.Descriptor) string { return cmp.Or(platformOf(entry.Platform).Variant, "v1") }
	return cmp.Or(cmp.Compare(features(a), features(b)), cmp.Compare(level(a), level(b)), cmp.Compare(architectureOf(b), architectureOf(a)))
}

func architectureOf(entry v1.Descriptor) string {
	return cmp.Or(entry.Platform, &v1.Platform{}).Architecture
}

// checkOneImage is for the index at the top of a layout. It may list unrelated images, of which the first is no better.
func checkOneImage(data []byte) error {
	suitable, err := candidates(data)
	var names []string
	for _, one := range suitable {
		name := cmp.Or(one.Annotations["io.containerd.image.name"], one.Annotations["org.opencontainers.image.ref.name"])
		if name == "" && architectureOf(one) == "" {
			name = one.Digest.String()
		}
		if platformOf(one.Platform).Variant == platformOf(suitable[0].Platform).Variant {
			names = append(names, cmp.Or(name, "one with no name"))
		}
	}
	if names = slices.Compact(names); len(names) > 1 {
		return several(names)
	}
	return err
}

func several(names []string) error {
	return invalid("it holds %d images (%s): save one of them alone", len(names), strings.Join(names, ", "))
}
