package arrayfile

import (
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

const usual = "[2, 2] 1.5 2 -3 4"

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
	{name: "title and no header", text: "Survey of 2024\n1.5,2\n-3,4\n", want: usual},
	{name: "windows", text: "\ufeffx,y\r\n1.5,2\r\n\r\n-3,4\r\n,\r\n\x1a", want: usual},
	{name: "old mac", text: "1.5,2\r-3,4\r", want: usual},
	{name: "utf-16", text: inUTF16("x\t😀\r\n1.5\t2\r\n-3\t4\r\n"), options: Options{Columns: []string{"x", "😀"}}, want: usual},
	{name: "latin-1", text: "gr\xf6\xdfe,y\n1.5,2\n-3,4\n", options: Options{Columns: []string{"Größe", "y"}}, want: usual},
	{name: "quotes and spaces", text: "\"1.5\", \"2\"\n −3 ,\u00a0+4\n", want: usual},
	{name: "trailing delimiters", text: "1.5,2,\n-3,4,\n", want: usual},
	{name: "semicolons", text: "sep=;\nx;y\n1,5;2\n-3;4,0\n", want: usual},
	{name: "semicolons and points", text: "1.5;2\n-3;4\n", want: usual},
	{name: "quoted decimal commas", text: "\"1,5\",2\n-3,4\n", want: usual},
	{name: "savetxt", text: "# made by numpy\n# x y\n1.5e+00  2.0e+00\n -3e0 4 \n# end\n", options: Options{Columns: []string{"x", "y"}}, want: usual},
	{name: "thousands", text: "\"1,234.5\",\"1,000,000\"\n", want: "[1, 2] 1234.5 1000000"},
	{name: "european thousands", text: "1.234,5;1 000\n", want: "[1, 2] 1234.5 1000"},
	{name: "proven thousands", text: "1,5;12.000\n", want: "[1, 2] 1.5 12000"},
	{name: "one titled column", text: "Survey of 2024\nx1\n1\n2\n  \n", want: "[2] 1 2"},
	{name: "one column", text: "value\n1\n\n2\n", want: "[2] 1 2"},
	{name: "not finite", text: "nan,-inf,TRUE\n", want: "[1, 3] NaN -Inf 1"},
	{name: "columns", text: "id,y,note,x\na,2,\"b;\nc\",1.5\nd,4,,-3\n", options: Options{Columns: []string{"X", "2"}}, want: usual},
	{name: "range", text: ",x,y\n0,1.5,2\n1,-3,4\n", options: Options{Columns: []string{"2-3"}}, want: usual},
	{name: "units", text: "x,y\ncm,kg\n1.5,2\n-3,4\n", options: Options{Columns: []string{"x", "y"}}, want: usual},
	{name: "numbers for names", text: "Title\n2020,2021\n1.5,2\n-3,4\n", options: Options{Header: new(true)}, want: usual},
	{name: "long integers", text: "9007199254740993.0,-9223372036854775808\n", options: Options{Type: dtype.Int64}, want: "[1, 2] 9007199254740993 -9223372036854775808"},
	{name: "given mark", text: "1.234;2\n", options: Options{Decimal: ","}, want: "[1, 2] 1234 2"},
	{name: "given delimiter", text: "value\n1,5\n2,25\n", options: Options{Delimiter: ";"}, want: "[2] 1.5 2.25"},
	{name: "units beside labels", text: "id,x,y\n,%,$\na,1.5,2\nb,-3,4\n", options: Options{Columns: []string{"x", "y"}}, want: usual},
	{name: "savetxt, told of its header", text: "# x y\n1.5 2\n-3 4\n", options: Options{Header: new(true)}, want: usual},
	{name: "empty last column, told of the header", text: "x,y,note\n1.5,2,\n-3,4,\n", options: Options{Header: new(true), Columns: []string{"x", "y"}}, want: usual},
	{name: "write.table", text: "\"x\" \"y\"\n\"1\" 1.5 2\n\"2\" -3 4\n", options: Options{Header: new(true), Columns: []string{"x", "y"}}, want: usual},

	{name: "write.table's row names", text: "\"x\",\"y\"\n\"1\",1.5,2\n\"2\",-3,4\n", want: "error: set columns to 2-3"},
	{name: "too few names, told of the header", text: "x,y\n5,6,7\n8,9,0\n", options: Options{Header: new(true)}, want: "error: line 1 does not name all 3 columns"},
	{name: "labelled first row, empty", text: "id,x\na,\n# remark\nb,\nc,3\n", options: Options{Columns: []string{"x"}}, want: "error: line 2, column 2: the cell is empty"},
	{name: "labelled first row, broken", text: "id,x\na,<5\nb,3\n", options: Options{Columns: []string{"2"}}, want: `error: line 2, column 2: "<5" is not a number`},
	{name: "labelled first row, stray quote", text: "id,x\n5\" disk,1\nb,3\n", options: Options{Columns: []string{"x"}}, want: "error: line 2"},
	{name: "first row of pandas' missing values", text: "x,y\n<NA>,<NA>\n1,2\n", want: "error: line 2, column 1"},
	{name: "pandas series", text: ",0\n0,1.5\n1,2.5\n", want: "error: set header"},
	{name: "pandas numbers, two columns", text: "0,1\n0.5,0.1\n", want: "error: set header"},
	{name: "short row", text: "1,2,3\n4,5\n6,7,8\n", want: "error: line 2 has 2 cells, but other rows have 3"},
	{name: "short first row", text: "1,2\n3,4,5\n6,7,8\n", want: "error: line 1 has 2 cells"},
	{name: "long row", text: "1,2\n3,4\n5,6,7\n", want: "error: line 3 has 3 cells"},
	{name: "empty cell", text: "x,y,z\n1,,3\n", want: "error: line 2, column 2: the cell is empty"},
	{name: "empty last column", text: "x,y,z\n1,2,\n", want: "error: line 2, column 3: the cell is empty"},
	{name: "text", text: "1,2\n3,four\n", want: `error: line 2, column 2: "four" is not a number`},
	{name: "text in the first row", text: "one,2\n3,4\n", want: "error: line 1, column 1"},
	{name: "missing first row", text: "NA,NA\n3,4\n", want: "error: line 1, column 1"},
	{name: "spreadsheet error", text: "1,2\n#N/A,4\n", want: "error: line 2, column 1"},
	{name: "one column, empty cell", text: "x\n\"\"\n2\n", want: "error: line 2, column 1: the cell is empty"},
	{name: "one column, failed formula", text: "x\n#DIV/0!\n2\n", want: "error: line 2, column 1"},
	{name: "one column, broken first", text: "x\nabout 1.5\n2\n", want: "error: line 2 may be a name or a broken number"},
	{name: "hexadecimal", text: "1,0x1p2\n", want: "error: is not a number"},
	{name: "open quote", text: "1,a\n2,\"b\n3,c\n", options: Options{Columns: []string{"1"}}, want: "error: line 2"},
	{name: "too large", text: "1,256\n", options: Options{Type: dtype.Uint8}, want: "error: line 1, column 2: uint8 cannot hold 256"},
	{name: "fraction", text: "1.5\n", options: Options{Type: dtype.Int32}, want: "error: int32 cannot hold 1.5"},
	{name: "float overflow", text: "70000\n", options: Options{Type: dtype.Float16}, want: "error: float16 cannot hold 70000"},
	{name: "thousands or fraction", text: "1.234;5\n", want: `error: line 1, column 1: "1.234" may be a fraction or thousands`},
	{name: "two marks", text: "1.5;2,5\n", want: "error: use one mark throughout"},
	{name: "pairs or decimals", text: "value\n1,5\n2,25\n", want: "error: set delimiter"},
	{name: "pandas numbers", text: "0,1,2\n0.5,0.1,0.2\n", want: "error: set header"},
	{name: "pandas index", text: ",x,y\n0,1.5,2\n1,-3,4\n", want: "error: set columns to 2-3 to leave it out"},
	{name: "R row names", text: "\"\",\"x\"\n\"1\",2\n", want: "error: column 1 has no name"},
	{name: "pandas index and numbers", text: ",0,1\n0,1.5,2\n1,-3,4\n", want: "error: set header"},
	{name: "pandas index and numbers, told", text: ",0,1\n0,1.5,2\n1,-3,4\n", options: Options{Header: new(true), Columns: []string{"2-3"}}, want: usual},
	{name: "one column, mistyped first", text: "-1O\n2\n3\n", want: "error: line 1 may be a name or a broken number"},
	{name: "one column, named by a year", text: "2024_sales\n2\n3\n", options: Options{Header: new(true)}, want: "[2] 2 3"},
	{name: "R missing value", text: "1,2\n3,NA\n", want: "error: write nan for a missing value"},
	{name: "totals", text: "id,x\na,1\nTotal,1\n", options: Options{Columns: []string{"x"}}, want: "error: row of totals"},
	{name: "unknown column", text: "width,y\n1,2\n", options: Options{Columns: []string{"widht"}}, want: `error: did you mean "width"`},
	{name: "column 0", text: "1,2\n", options: Options{Columns: []string{"0"}}, want: "error: numbered from 1 to 2"},
	{name: "twin columns", text: "x,x\n1,2\n", options: Options{Columns: []string{"x"}}, want: "error: two columns"},
	{name: "only a header", text: "x,y\n", want: "error: no row of numbers"},
	{name: "empty", text: "", want: "error: the file is empty"},
	{name: "binary", text: "1,2\n\x00\x01", want: "error: neither npy"},
	{name: "workbook", text: "PK\x03\x04....", want: "error: zip archive"},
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
