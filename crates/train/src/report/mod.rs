//! `report.html`: one page that needs no network.

/// Something that a task shows in the report. All text is plain, and is escaped when the page is written.
pub(crate) enum Exhibit {
    Table {
        title: String,
        header: Vec<String>,
        rows: Vec<Vec<String>>,
    },
    /// How often the class of a row was taken for the class of a column.
    Confusion {
        classes: Vec<String>,
        counts: Vec<Vec<u64>>,
    },
    Gallery {
        title: String,
        pictures: Vec<Picture>,
    },
}

/// A PNG or JPEG file's bytes, and the lines under it.
pub(crate) struct Picture {
    pub(crate) file: Vec<u8>,
    pub(crate) caption: Vec<String>,
}
