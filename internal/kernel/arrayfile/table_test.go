package arrayfile

import (
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/muster-gpu/muster/dtype"
)

func inUTF16(text string) string {
	encoded := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(text)) {
		encoded = append(encoded, byte(unit), byte(unit>>8))
	}
	return string(encoded)
}

const (
	usual     = "[2, 2] 1.5 2 -3 4"
	askHeader = "error: add header: true if it holds names, or else header: false"
)

var withNaN = Options{Missing: "nan"}

var tables = []struct {
	name, text string
	options    Options
	want       string
}{
	{name: "plain", text: "1.5,2\n-3,4\n", want: usual},
	{name: "no last line end", text: "1.5,2\n-3,4", want: usual},
	{name: "header", text: "x,y\n1.5,2\n-3,4\n", want: usual},
	{name: "titles", text: "Survey; \"5\" disks, 2024\nExported,\n\nx,y\n1.5,2\n-3,4\n", want: usual},
	{name: "title with a number", text: "Year,2024,\nx,y,z\n1,2,3\n", want: "[1, 3] 1 2 3"},
	{name: "title and no header", text: "Survey of 2024\n1.5,2\n-3,4\n", options: Options{Lines: "2-"}, want: usual},
	{name: "windows", text: "\ufeffx,y\r\n1.5,2\r\n\r\n-3,4\r\n,\r\n\x1a", want: usual},
	{name: "old mac", text: "1.5,2\r-3,4\r", want: usual},
	{name: "utf-16", text: inUTF16("x\t😀\r\n1.5\t2\r\n-3\t4\r\n"), options: Options{Columns: []string{"x", "😀"}}, want: usual},
	{name: "latin-1", text: "gr\xf6\xdfe,y\n1.5,2\n-3,4\n", options: Options{Columns: []string{"Größe", "y"}}, want: usual},
	{name: "latin-1 thousands", text: "1\xa0234,5;2\n", want: "[1, 2] 1234.5 2"},
	{name: "utf-8 far into the file", text: "#" + strings.Repeat(" x", 2045) + "\n1.5,2\n−3,4\n", want: usual},
	{name: "quotes and spaces", text: "\"1.5\", \"2\"\n −3 ,\u00a0+4\n", want: usual},
	{name: "trailing delimiters", text: "1.5,2,\n-3,4,\n", want: usual},
	{name: "semicolons", text: "sep=;\nx;y\n1,5;2\n-3;4,0\n", want: usual},
	{name: "semicolons and points", text: "1.5;2\n-3;4\n", want: usual},
	{name: "quoted decimal commas", text: "\"1,5\",2\n-3,4\n", want: usual},
	{name: "savetxt", text: "# made by numpy\n# x y\n1.5e+00  2.0e+00\n -3e0 4 \n# end\n", options: Options{Columns: []string{"x", "y"}}, want: usual},
	{name: "thousands", text: "\"1,234.5\",\"1,000,000\"\n", want: "[1, 2] 1234.5 1000000"},
	{name: "european thousands", text: "1.234,5;1 000\n", want: "[1, 2] 1234.5 1000"},
	{name: "proven thousands", text: "1,5;12.000\n", want: "[1, 2] 1.5 12000"},
	{name: "one titled column", text: "Survey of 2024\nx1\n1\n2\n  \n", options: Options{Lines: "3-"}, want: "[2] 1 2"},
	{name: "one column", text: "value\n1\n2\n\n", want: "[2] 1 2"},
	{name: "not finite", text: "nan,-inf,TRUE\n", options: Options{Header: new(false)}, want: "[1, 3] NaN -Inf 1"},
	{name: "columns", text: "id,y,note,x\na,2,\"b;\nc\",1.5\nd,4,,-3\n", options: Options{Columns: []string{"X", "2"}}, want: usual},
	{name: "range", text: ",x,y\n0,1.5,2\n1,-3,4\n", options: Options{Columns: []string{"2-3"}}, want: usual},
	{name: "units", text: "x,y\ncm,kg\n1.5,2\n-3,4\n", options: Options{Columns: []string{"x", "y"}, Lines: "3-"}, want: usual},
	{name: "numbers for names", text: "Title\n2020,2021\n1.5,2\n-3,4\n", options: Options{Lines: "3-"}, want: usual},
	{name: "long integers", text: "9007199254740993.0,-9223372036854775808\n", options: Options{Type: dtype.Int64}, want: "[1, 2] 9007199254740993 -9223372036854775808"},
	{name: "given mark", text: "1.234;2\n", options: Options{Decimal: ","}, want: "[1, 2] 1234 2"},
	{name: "given delimiter", text: "value\n1,5\n2,25\n", options: Options{Delimiter: ";"}, want: "[2] 1.5 2.25"},
	{name: "units beside labels", text: "id,x,y\n,%,$\na,1.5,2\nb,-3,4\n", options: Options{Columns: []string{"x", "y"}, Lines: "3-"}, want: usual},
	{name: "savetxt, told of its header", text: "# x y\n1.5 2\n-3 4\n", options: Options{Header: new(true)}, want: "error: line 2 or the comment above it; add lines: 2-"},
	{name: "empty last column, told of the header", text: "x,y,note\n1.5,2,\n-3,4,\n", options: Options{Header: new(true), Columns: []string{"x", "y"}}, want: usual},
	{name: "write.table", text: "\"x\" \"y\"\n\"1\" 1.5 2\n\"2\" -3 4\n", options: Options{Lines: "2-", Columns: []string{"2-"}}, want: usual},

	{name: "write.table's row names", text: "\"x\",\"y\"\n\"1\",1.5,2\n\"2\",-3,4\n", want: "error: does not fill the table's 3 columns"},
	{name: "too few names, told of the header", text: "x,y\n5,6,7\n8,9,0\n", options: Options{Header: new(true)}, want: "error: does not fill the table's 3 columns"},
	{name: "labelled first row, empty", text: "id,x\na,\n# remark\nb,\nc,3\n", options: Options{Columns: []string{"x"}}, want: "error: line 2, column 2: the value is missing"},
	{name: "labelled first row, broken", text: "id,x\na,<5\nb,3\n", options: Options{Columns: []string{"2"}}, want: `error: line 2, column 2: "<5" is not a number`},
	{name: "labelled first row, stray quote", text: "id,x\n5\" disk,1\nb,3\n", options: Options{Columns: []string{"x"}}, want: "error: line 2"},
	{name: "first row of pandas' missing values", text: "x,y\n<NA>,<NA>\n1,2\n", want: "error: line 2, column 1"},
	{name: "pandas series", text: ",0\n0,1.5\n1,2.5\n", want: askHeader},
	{name: "pandas numbers, two columns", text: "0,1\n0.5,0.1\n", want: askHeader},
	{name: "short row", text: "1,2,3\n4,5\n6,7,8\n", want: "error: line 2 has 2 cells, but other rows have 3"},
	{name: "short first row", text: "1,2\n3,4,5\n6,7,8\n", want: "error: does not fill the table's 3 columns"},
	{name: "long row", text: "1,2\n3,4\n5,6,7\n", want: "error: line 3 has 3 cells"},
	{name: "empty cell", text: "x,y,z\n1,,3\n", want: "error: line 2, column 2: the value is missing"},
	{name: "empty last column", text: "x,y,z\n1,2,\n", want: "error: line 2, column 3: the value is missing"},
	{name: "text", text: "1,2\n3,four\n", want: `error: line 2, column 2: "four" is not a number`},
	{name: "text in the first row", text: "one,2\n3,4\n", want: askHeader},
	{name: "missing first row", text: "NA,NA\n3,4\n", want: askHeader},
	{name: "spreadsheet error", text: "1,2\n#N/A,4\n", want: "error: line 2, column 1"},
	{name: "one column, empty cell", text: "x\n\"\"\n2\n", want: "error: add lines: 3- to skip it, or lines: 2- and missing: nan"},
	{name: "one column, failed formula", text: "x\n#DIV/0!\n2\n", want: "error: line 2, column 1"},
	{name: "one column, broken first", text: "x\nabout 1.5\n2\n", want: "error: line 2, column 1"},
	{name: "hexadecimal", text: "1,0x1p2\n", options: Options{Header: new(false)}, want: "error: is not a number"},
	{name: "open quote", text: "1,a\n2,\"b\n3,c\n", options: Options{Columns: []string{"1"}}, want: "error: line 2"},
	{name: "too large", text: "1,256\n", options: Options{Type: dtype.Uint8}, want: "error: line 1, column 2: uint8 cannot hold 256"},
	{name: "fraction", text: "1.5\n", options: Options{Type: dtype.Int32}, want: "error: int32 cannot hold 1.5"},
	{name: "float overflow", text: "70000\n", options: Options{Type: dtype.Float16}, want: "error: float16 cannot hold 70000"},
	{name: "thousands or fraction", text: "1.234;5\n", want: `error: line 1, column 1: "1.234" may be a fraction or thousands`},
	{name: "two marks", text: "1.5;2,5\n", want: "error: one mark throughout"},
	{name: "pairs or decimals", text: "value\n1,5\n2,25\n", want: "error: set delimiter"},
	{name: "pandas numbers", text: "0,1,2\n0.5,0.1,0.2\n", want: askHeader},
	{name: "pandas index", text: ",x,y\n0,1.5,2\n1,-3,4\n", want: "error: set columns to 2-3 to leave it out"},
	{name: "R row names", text: "\"\",\"x\"\n\"1\",2\n", want: "error: column 1 has no name"},
	{name: "pandas index and numbers", text: ",0,1\n0,1.5,2\n1,-3,4\n", want: askHeader},
	{name: "pandas index and numbers, told", text: ",0,1\n0,1.5,2\n1,-3,4\n", options: Options{Header: new(true), Columns: []string{"2-3"}}, want: usual},
	{name: "one column, mistyped first", text: "-1O\n2\n3\n", want: askHeader},
	{name: "one column, named by a year", text: "2024_sales\n2\n3\n", options: Options{Header: new(true)}, want: "[2] 2 3"},
	{name: "R missing value", text: "1,2\n3,NA\n", want: "error: add missing: nan"},
	{name: "totals", text: "id,x\na,1\nTotal,1\n", options: Options{Columns: []string{"x"}}, want: "error: row of totals"},
	{name: "unknown column", text: "width,y\n1,2\n", options: Options{Columns: []string{"widht"}}, want: `error: did you mean "width"`},
	{name: "column 0", text: "1,2\n", options: Options{Columns: []string{"0"}}, want: "error: numbered from 1 to 2"},
	{name: "twin columns", text: "x,x\n1,2\n", options: Options{Columns: []string{"x"}}, want: "error: two columns"},
	{name: "only a header", text: "x,y\n", want: "error: no row of numbers"},
	{name: "empty", text: "", want: "error: the file is empty"},
	{name: "utf-16 cut short", text: inUTF16("1,2\n3,4") + "5", want: "error: line 2, column 2"},
	{name: "binary", text: "1,2\n\x00\x01", want: "error: neither npy"},
	{name: "years beside a name", text: "name,1940,1950\nfood,22.5,59.5\n", options: Options{Columns: []string{"2-3"}}, want: askHeader},
	{name: "years, told", text: "name,1940,1950\na,1.5,2\nb,-3,4\n", options: Options{Columns: []string{"1940", "3"}, Header: new(true)}, want: usual},
	{name: "years over counts", text: "2021,2020\n5,6\n7,8\n", want: askHeader},
	{name: "years as data", text: "2021,2020\n1999,2001\n", want: "[2, 2] 2021 2020 1999 2001"},
	{name: "numbered from 1", text: "1,2\n1.5,2\n-3,4.5\n", want: askHeader},
	{name: "wavelengths", text: "400.5,401,401.5,402\n0.3,0.1,0.2,0.1\n", want: askHeader},
	{name: "pandas integers", text: "0,1\n6,7\n", want: askHeader},
	{name: "pandas series, no index", text: "0\n1\n2\n", want: askHeader},
	{name: "pandas numbers, told they are data", text: "0,1\n6,7\n", options: Options{Header: new(false)}, want: "[2, 2] 0 1 6 7"},
	{name: "names like values", text: "year,inf,true,Na\n1,1.5,2,3\n1,-3,4,3\n", options: Options{Columns: []string{"2-3"}}, want: usual},
	{name: "only names like values", text: "inf,true\n1.5,2\n-3,4\n", want: askHeader},
	{name: "names like values, picked", text: "inf,true\n1.5,2\n-3,4\n", options: Options{Columns: []string{"inf", "true"}}, want: usual},
	{name: "labels and no header", text: "a,1.5,2\nb,-3,4\n", options: Options{Columns: []string{"2-3"}, Header: new(false)}, want: usual},
	{name: "title and no header, untold", text: "Survey,\n1.5,2\n-3,4\n", want: "error: lines: 2-"},
	{name: "units, untold", text: "x,y\ncm,kg\n1.5,2\n", want: "error: add lines: 3-"},
	{name: "units of dashes", text: "x,y\n-,-\n1.5,2\n", options: withNaN, want: "error: add lines: 3- to skip it"},
	{name: "dashes, told they are data", text: "x,y\n-,-\n1,2\n", options: Options{Missing: "nan", Lines: "2-"}, want: "[2, 2] NaN NaN 1 2"},
	{name: "strange marks below a header", text: "x,y\nn.d.,n.d.\n1,2\n", options: withNaN, want: "error: line 2, column 1"},
	{name: "strange marks at the top", text: "n.d.,n.d.\n1,2\n", options: withNaN, want: askHeader},
	{name: "a word before the first number", text: "about 1.5\n2\n", want: askHeader},
	{name: "label like a comment", text: "id,x\n# 1,5\nb,6\n", options: Options{Columns: []string{"x"}}, want: "error: line 2 may be a comment or a row"},
	{name: "title with an open quote", text: "\"5 disks\nx,y\n1,2\n", want: "error: line 1: a quote is left open"},
	{name: "empty row", text: "1,2\n,\n3,4\n", want: "error: line 2, column 1: the value is missing; add missing: nan"},
	{name: "empty first row", text: ",\n3,4\n", options: withNaN, want: "error: line 1 may be a row of missing values"},
	{name: "one column, blank line", text: "x\n1\n\n2\n", options: withNaN, want: "error: line 3 is blank, so it may be a missing value; remove it, or add lines: 2-"},
	{name: "missing values", text: "x,y\nNA,1\n,\n\n2,\n#N/A,?\n", options: withNaN, want: "[4, 2] NaN 1 NaN NaN 2 NaN NaN NaN"},
	{name: "missing in one column", text: "x\n1\n\n\n2\n\"\"\n\n", options: Options{Missing: "nan", Lines: "2-"}, want: "[5] 1 NaN NaN 2 NaN"},
	{name: "mostly missing last column", text: "1,2\n3,\n4,\n", options: withNaN, want: "[3, 2] 1 2 3 NaN 4 NaN"},
	{name: "empty last rows", text: "x,y\n1,2\n,\n,\n", options: withNaN, want: "error: add lines: 2-2 to skip them, or lines: 2-4"},
	{name: "empty last rows, told", text: "x,y\n1,2\n,\n,\n", options: Options{Missing: "nan", Lines: "2-4"}, want: "[3, 2] 1 2 NaN NaN NaN NaN"},
	{name: "missing integers", text: "1\n", options: Options{Missing: "nan", Type: dtype.Int32}, want: "error: with a dtype that has NaN"},
	{name: "missing as zero", text: "1\n", options: Options{Missing: "0"}, want: "error: can only be nan"},
	{name: "long preamble and a footer", text: strings.Repeat("note, 1, 2\n", 200) + "x,y\n1.5,2\n-3,4\nTotal,6\n", options: Options{Lines: "202-203", Columns: []string{"x", "y"}}, want: usual},
	{name: "lines backwards", text: "1\n", options: Options{Lines: "3-2"}, want: "error: lines must be a range"},
	{name: "doubled CR", text: "x\r\r\n1\r\r\n2\r\r\n", options: withNaN, want: "[2] 1 2"},
	{name: "CR at the end of a chunk", text: strings.Repeat("x", textChunk-3) + "\n1\r\n2\r\n", options: withNaN, want: "[2] 1 2"},
	{name: "line end in a label", text: "id,x,y\n\"a\nb\",1.5,2\nc,-3,4\n", options: Options{Columns: []string{"x", "y"}}, want: usual},
	{name: "pandas' missing value in one column", text: "x\n1\n\"\"\n2\n", options: withNaN, want: "[3] 1 NaN 2"},
	{name: "title like a label", text: "Survey,\na,1\n", options: Options{Missing: "nan", Header: new(false), Columns: []string{"2"}}, want: "error: add lines: 2-"},
	{name: "a column named #", text: "#,x,y\n1,1.5,2\n2,-3,4\n", options: Options{Columns: []string{"x", "y"}, Header: new(true)}, want: usual},
	{name: "a column named #, by number", text: "#,x\n1,5\n2,6\n", options: Options{Columns: []string{"2"}, Header: new(true)}, want: "error: lines: 2-"},
	{name: "number or name", text: "0,1\n5,6\n", options: Options{Columns: []string{"1"}, Header: new(true)}, want: "error: write 1-1 for the number, or 2-2 for the name"},
	{name: "range like a name", text: "12,x\n1.5,2\n-3,4\n", options: Options{Columns: []string{"1-2"}, Header: new(true)}, want: usual},
	{name: "range or name", text: "age,0,1-4,5-9\n1950,11,12,13\n", options: Options{Columns: []string{"1-4"}, Header: new(true)}, want: "error: a range or a name; write 3-3 for the name"},
	{name: "name that is no range here", text: "age,0,1-4,5-9\n1950,11,12,13\n", options: Options{Columns: []string{"5-9"}, Header: new(true)}, want: "[1] 13"},
	{name: "savetxt with spaces in its names", text: "# time (s)  x (m)\n1.5 2\n-3 4\n", options: Options{Header: new(true)}, want: "error: line 2 or the comment above it"},
	{name: "savetxt with another delimiter", text: "# x y\n1.5,2\n-3,4\n", options: Options{Header: new(true)}, want: "error: line 2 or the comment above it"},
	{name: "a remark above a header", text: "# from the 2020 census\nname,1940\n1.5,2\n-3,4\n", options: Options{Header: new(true)}, want: "error: or lines: 3- if it holds names"},
	{name: "a remark above names", text: "# from the 2020 census\nx,y\n1.5,2\n-3,4\n", options: Options{Header: new(true)}, want: usual},
	{name: "dates below a comment", text: "# date rain in mm\n2024-01-01,2\n2024-01-02,4\n", options: Options{Header: new(true), Columns: []string{"2"}}, want: "error: add lines: 2-"},
	{name: "one column of decimal commas", text: "1,5\n2,25\n", options: Options{Decimal: ","}, want: `error: set delimiter: ";" if there is one column`},
	{name: "decimal commas below a name", text: "Wert\n1,5\n2,25\n", options: Options{Decimal: ",", Lines: "2-"}, want: `error: set delimiter: ";"`},
	{name: "decimal commas between spaces", text: "1,5 200,25\n", options: Options{Decimal: ","}, want: "error: or else to what parts them"},
	{name: "quoted decimal commas, told", text: "\"1,5\",2\n-3,4\n", options: Options{Decimal: ","}, want: usual},
	{name: "workbook", text: "PK\x03\x04....", want: "error: zip archive is damaged"},
}

func TestTables(t *testing.T) {
	for _, c := range tables {
		t.Run(c.name, func(t *testing.T) {
			if c.options.Type == 0 {
				c.options.Type = dtype.Float64
			}
			expect(t, "t.csv", []byte(c.text), c.options, c.want)
		})
	}
}

func TestTableNeedsType(t *testing.T) {
	expect(t, "t.csv", []byte("1,2\n"), Options{}, "error: set dtype")
}
