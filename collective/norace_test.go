//go:build !race

package collective

const underRace = false
