package codec

import "testing"

// If x/sys renames a field, check that each stored name is still at its field's place, and excuse that one here.
func TestKernelNamesAreInTheOrderOfTheFields(t *testing.T) {
	for structure, names := range kernelNames {
		for i, name := range names {
			if field := structure.Field(i).Name; field != name && field != "_" {
				t.Errorf("%s.%s is stored as %s", structure, field, name)
			}
		}
	}
}
