//go:build race

package collective

const underRace = true
