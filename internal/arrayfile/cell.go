package arrayfile

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	// Digits in groups of three, which may be thousands.
	grouped = map[byte]*regexp.Regexp{
		'.': regexp.MustCompile(`^[-+]?[1-9]\d{0,2}((,\d{3})+|( \d{3})+|('\d{3})+)(\.\d*)?$`),
		',': regexp.MustCompile(`^[-+]?[1-9]\d{0,2}((\.\d{3})+|( \d{3})+|('\d{3})+)(,\d*)?$`),
	}
	typography = strings.NewReplacer("\u2212", "-", "\u00a0", " ", "\u202f", " ", "\u2009", " ", "\u2019", "'")
	missing    = []string{"na", "n/a", "n.a.", "<na>", `\n`, "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "null", "none", "-", "?"}
)

func otherMark(mark byte) byte { return '.' + ',' - mark }

// parseCell reads a number as people and spreadsheets write it, given the decimal mark.
func parseCell(cell string, decimal byte) (Number, error) {
	if cell == "" {
		return Number{}, errors.New("the cell is empty; write nan for a missing value")
	}
	if decimal == '.' || strings.IndexByte(cell, '.') < 0 {
		if n, err := ParseNumber(withPoint(cell, decimal)); err == nil {
			return n, nil
		}
	}
	plain := typography.Replace(cell)
	switch {
	case strings.EqualFold(plain, "true"):
		return Int(1), nil
	case strings.EqualFold(plain, "false"):
		return Int(0), nil
	case grouped[decimal].MatchString(plain):
		plain = strings.NewReplacer(string(otherMark(decimal)), "", " ", "", "'", "").Replace(plain)
	case strings.IndexByte(plain, otherMark(decimal)) >= 0:
		return Number{}, fmt.Errorf("%s is not a number whose decimal mark is %q", quote(cell), string(decimal))
	}
	if n, err := ParseNumber(withPoint(plain, decimal)); err == nil {
		return n, nil
	}
	return ParseNumber(cell)
}

func withPoint(cell string, decimal byte) string {
	if decimal == '.' {
		return cell
	}
	return strings.Replace(cell, ",", ".", 1)
}

func numeric(cell string) bool {
	_, withPoint := parseCell(cell, '.')
	if withPoint == nil {
		return true
	}
	_, withComma := parseCell(cell, ',')
	return withComma == nil
}

// datum reports whether cell is a number or stands for one, and so is no name.
func datum(cell string) bool { return numeric(cell) || slices.Contains(missing, strings.ToLower(cell)) }

// sighting is a cell and its place.
type sighting struct {
	cell         string
	line, column int
}

func (s sighting) String() string {
	return fmt.Sprintf("line %d, column %d: %s", s.line, s.column+1, quote(s.cell))
}

// markSurvey finds a table's decimal mark. A cell such as 1,234 proves nothing: it may be thousands.
type markSurvey struct {
	point, comma markEvidence
}

type markEvidence struct{ proof, doubt sighting }

func (m *markSurvey) of(mark byte) *markEvidence {
	if mark == '.' {
		return &m.point
	}
	return &m.comma
}

func (m *markSurvey) add(s sighting) {
	last := len(s.cell) - 1
	for last >= 0 && s.cell[last] != '.' && s.cell[last] != ',' {
		last--
	}
	if last < 0 {
		return
	}
	mark := s.cell[last]
	if strings.IndexByte(s.cell, mark) < last {
		mark = otherMark(mark) // A decimal mark comes once.
	}
	evidence := m.of(mark)
	switch {
	case evidence.proof.line > 0:
	case len(s.cell)-last == 4 && grouped[otherMark(mark)].MatchString(typography.Replace(s.cell)):
		if evidence.doubt.line == 0 {
			evidence.doubt = s
		}
	case numeric(s.cell):
		evidence.proof = s
	}
}

func (m *markSurvey) decide(delimiter rune) (byte, error) {
	const advice = `set decimal to "." or ","`
	usual := byte('.')
	if delimiter == ';' {
		usual = ','
	}
	mark := usual
	if m.of(otherMark(usual)).proof.line > 0 {
		mark = otherMark(usual)
	}
	against := m.of(otherMark(mark))
	switch {
	case against.proof.line > 0:
		return 0, fmt.Errorf("%v has a decimal comma, but %v has a decimal point; use one mark throughout", m.comma.proof, m.point.proof)
	case against.doubt.line > 0 && m.of(mark).proof.line == 0:
		return 0, fmt.Errorf("%v may be a fraction or thousands; %s", against.doubt, advice)
	}
	return mark, nil
}
