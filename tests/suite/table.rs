//! Tables, as spreadsheets and people save them.

use backdrive::design::{Design, Setting};
use backdrive::{Device, ModelBuilder, Result, Table};

fn read(bytes: &[u8]) -> Result<Table> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("table.csv"), bytes).unwrap();
    Table::read(folder.path().join("table.csv"))
}

/// The upper limits of a table of two variables.
fn limits(bytes: &[u8]) -> Result<Vec<Setting>> {
    let net = ModelBuilder::new("sum");
    net.input("x", [2]).dense(&[1e-3, 1.0], &[0.0]).output("y");
    let design = Design::from_table(&net.build()?, read(bytes)?).maximize("y").starts(8).top(1);
    Ok(design.run(&Device::cpu())?.designs.remove(0).settings)
}

#[test]
fn every_spelling_gives_the_same_variables() {
    let spellings = [
        "name,min,max,kind\na,-1,1250.5,real\nb,0,2,integer\n",
        "\u{feff}Name ; MIN ; Max ; Kind\r\na ; -1 ; 1250,5 ; Real\r\nb ; 0 ; 2 ; INTEGER",
        "sep=;\nLimits, as agreed;;;\n;;;\nname;min;max;kind\n\na;\u{2212}1;1.250,5;\nb;0;2;integer\n;;;\n",
        "kind\tmax\tmin\tname\tnote\n\t1,250.5\t-1\ta\tone, two\ninteger\t2.0\t0\tb\n",
        ",name,min,max,kind\n0,\"a\",\"-1\",\"1250,5\",real\n1,b,0,2,integer,\n",
        "# limits\nname,min,max\ra,-1e0,1.2505E+03\rb,0,2\r",
    ];
    let wanted = [Setting::Number(1250.5), Setting::Number(2.0)];
    for text in spellings {
        assert_eq!(limits(text.as_bytes()).unwrap_or_else(|error| panic!("{text}: {error}")), wanted, "{text}");
    }
    let utf_16: Vec<u8> = format!("\u{feff}{}", spellings[0]).encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(limits(&utf_16).unwrap(), wanted);
}

#[test]
fn what_could_be_misread_is_refused_with_its_place() {
    let cases: [(&[u8], &str); 11] = [
        (b"name;min;max\na;0;1.250\nb;0;2", "line 2: `max`: `1.250` could be 1.25 or 1250"),
        (b"name,min,max\na,0,\"1,250\"\nb,0,2.5", "could be 1250 or 1.25"),
        (b"name,min,max\na,0,1,5\nb,0,2", "line 1 has 3 cells"),
        (b"name,min,max\na,0,5 bar\nb,0,2", "`5 bar` is no number"),
        (b"name,min,max\na,,5\nb,0,2", "line 2: `min`: the cell is empty"),
        (b"name,min,max\na,0,NaN\nb,0,2", "finite"),
        (b"name,min,max,type\na,0,1,real\nb,0,2,integer", "`type` seems to hold the kinds"),
        (b"name,min,max,kind\na,0,1,real\nb,0,2,whole", "line 3: `whole` is no kind"),
        (b"name,min,max\ngr\xf6\xdfe,0,1\nb,0,2", "UTF-8"),
        (b"a\n1,5\n2,5", "line 1 has 1 cells, but line 2 has 2"),
        (b"0,1\n0.5,0.25", "could be a header or a row"),
    ];
    for (bytes, words) in cases {
        let error = limits(bytes).unwrap_err().to_string();
        assert!(error.contains(words) && error.contains("table.csv"), "`{error}` lacks `{words}`");
    }
}

#[test]
fn a_text_never_becomes_a_formula() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.csv");
    let table = Table::new(["-gain", "=1+1"], [["-2.5", "@SUM(A1), \"x\""]]).unwrap();
    table.write(&path).unwrap();
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "'-gain,'=1+1\n-2.5,\"'@SUM(A1), \"\"x\"\"\"\n");
    let again = Table::read(&path).unwrap();
    assert_eq!((again.header(), again.rows()), (table.header(), table.rows()));
}
