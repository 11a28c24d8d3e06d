package source

import (
	"maps"
	"strings"
	"testing"

	"deltabox/golib/fault"
	"deltabox/golib/oci/imagetest"
)

type object = map[string]any

// listed is an entry of an index. platform is OS/ARCHITECTURE/VARIANT, or empty for none.
func listed(d descriptor, platform string, more ...object) object {
	e := object{"digest": d.Digest, "size": d.Size}
	if parts := append(strings.Split(platform, "/"), ""); platform != "" {
		e["platform"] = object{"os": parts[0], "architecture": parts[1], "variant": parts[2]}
	}
	for _, fields := range more {
		maps.Copy(e, fields)
	}
	return e
}

func (b blobSet) index(entries ...object) descriptor {
	return b.add(text(object{"manifests": entries}))
}

func TestTheChoiceAmongSeveralEntries(t *testing.T) {
	layer, b := imagetest.Tar(t, "etc/a=1"), blobSet{}
	config := configFor("amd64", layer)
	right, wrong, arm := b.image(config, layer), b.image(config+" ", layer), b.image(configFor("arm64", layer), layer)
	const amd64 = "linux/amd64"
	demanding := object{"platform": object{"os": "linux", "architecture": "amd64", "os.features": []string{"lazy"}}}
	for name, entries := range map[string][]object{
		"the first of equals":  {listed(right, amd64), listed(wrong, amd64)},
		"v1 is no variant":     {listed(right, amd64+"/v1"), listed(wrong, amd64)},
		"the lowest level":     {listed(wrong, amd64+"/v3"), listed(right, amd64+"/v2")},
		"another system":       {listed(wrong, "windows/amd64"), listed(right, amd64)},
		"a stated platform":    {listed(wrong, ""), listed(right, amd64)},
		"a demanded feature":   {listed(wrong, "", demanding), listed(right, amd64)},
		"an attestation":       {listed(wrong, amd64, object{"annotations": object{"vnd.docker.reference.type": "attestation-manifest"}}), listed(right, amd64)},
		"an artifact":          {listed(wrong, amd64, object{"artifactType": "application/spdx+json"}), listed(right, amd64, object{"artifactType": "application/vnd.oci.image.config.v1+json"})},
		"an unknown type":      {listed(wrong, amd64, object{"mediaType": "application/x-later"}), listed(right, amd64)},
		"an unstated platform": {listed(arm, ""), listed(right, "")},
		"several indexes":      {listed(b.index(listed(arm, "linux/arm64")), ""), listed(b.index(listed(right, amd64)), "")},
	} {
		if id, _, err := read(t, written(t, b.archive(t, b.index(entries...)))); err != nil || "sha256:"+id != sum([]byte(config)) {
			t.Errorf("%s: got %s (%v)", name, id, err)
		}
	}
}

func TestALayoutMayListOneImageTwiceButNotTwoImages(t *testing.T) {
	image := func(content, name string) object {
		return listed(blobSet{}.add(content), "linux/amd64", object{"annotations": object{"org.opencontainers.image.ref.name": name}})
	}
	check := func(entries ...object) error { return checkOneImage([]byte(text(object{"manifests": entries}))) }
	must(t, check(image("gzip", "app"), image("zstd", "app")))
	imagetest.Refused(t, check(image("1", "app"), image("2", "other")), fault.InvalidArgument, "2 images (app, other)")
}

func TestALevelBeyondTheProcessorIsRefused(t *testing.T) {
	defer func(was bool) { beyondProcessor["v4"] = was }(beyondProcessor["v4"])
	beyondProcessor["v4"] = true
	b := blobSet{}
	_, _, err := read(t, written(t, b.archive(t, on(b.add("unread"), "linux", "amd64", "v4"))))
	imagetest.Refused(t, err, fault.HostUnsupported, "built for linux/amd64/v4")
}

func TestTheSearchThroughIndexesIsBounded(t *testing.T) {
	b := blobSet{}
	one, other := b.index(listed(b.add("1"), "linux/arm64")), b.index(listed(b.add("2"), "linux/arm64"))
	for range 40 {
		one, other = b.index(listed(one, ""), listed(other, "")), b.index(listed(other, ""), listed(one, ""))
	}
	_, _, err := read(t, written(t, b.archive(t, one)))
	imagetest.Refused(t, err, fault.InvalidArgument, "too many manifests")
}
