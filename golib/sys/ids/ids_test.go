package ids

import (
	"slices"
	"testing"
)

func TestRootsSandboxesHaveEveryIDOnceAndNoneOfTheHostsAsItself(t *testing.T) {
	rotated := forRoot(table{{Size: allIDs}})
	if root, mapped := rotated.root(); !mapped || root != ownRange {
		t.Errorf("the host's root is %d there", root)
	}
	total := 0
	for _, extent := range rotated {
		if extent.ContainerID != total {
			t.Errorf("%v leaves a gap at %d", rotated, total)
		}
		total += extent.Size
	}
	if total != allIDs || rotated[0].HostID != ownStart {
		t.Errorf("the map is %v", rotated)
	}
}

func TestAContainersRootKeepsItsIDs(t *testing.T) {
	got := forRoot(table{{ContainerID: 0, HostID: 1000, Size: 1}, {ContainerID: 1, HostID: 100000, Size: 65536}})
	if want := (table{{Size: 1}, {ContainerID: 1, HostID: 1, Size: 65536}}); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestSubordinateRangesFollowOneAnother(t *testing.T) {
	const text = "other:1:5\nme:100000:10\r\n\n# note\n7:100000:10\n7:300000:bad\n7:200000:65536"
	if got := extentsOf(text, []string{"7", "me"}); !slices.Equal(got, []string{"1", "100000", "10", "11", "200000", "65536"}) {
		t.Errorf("got %v", got)
	}
}
