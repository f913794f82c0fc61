//! Makes one archive of a folder and a zip, without unpacking the zip.

use std::{
    collections::HashSet,
    fs::File,
    io::{BufReader, Read},
    path::Path,
};

use crate::{
    error::Error,
    files::{BUFFER_BYTES, OWNER_EXECUTE},
    pack::{ArchiveFile, OpenZip, ZipEntry, write_zip},
    select::folder_entries,
    unpack::{MAX_LINK_BYTES, unpacked_size, unreadable_zip},
};

impl ArchiveFile {
    /// Zips what a folder holds, and adds the contents of the zip `additions` to its subfolder `into`, which
    /// may be the empty path. Where both have a file or a folder of one name there, the zip's is left out
    /// whole. This blocks.
    pub fn folder_with_additions(folder: &Path, into: &Path, additions: &Path) -> Result<Self, Error> {
        let mut entries = folder_entries(folder)?;
        let prefix = if into.as_os_str().is_empty() { String::new() } else { format!("{}/", into.display()) };
        let taken: HashSet<_> = entries
            .keys()
            .filter_map(|name| name.strip_prefix(&prefix))
            .map(first_part)
            .map(String::from)
            .collect();

        let mut file =
            BufReader::with_capacity(BUFFER_BYTES, File::open(additions).map_err(Error::at(additions))?);
        // This refuses a zip that is past the limits, before its list of entries is read without any.
        unpacked_size(&mut file)?;
        let mut zip = OpenZip::new(file).map_err(unreadable_zip)?;
        for index in 0..zip.len() {
            let metadata = zip.by_index_data(index).map_err(unreadable_zip)?;
            let name = metadata.name().map_err(unreadable_zip)?.trim_end_matches('/').to_owned();
            if !taken.contains(first_part(&name)) {
                entries.insert(format!("{prefix}{name}"), read_entry(&mut zip, index)?);
            }
        }
        write_zip(&entries, Some(zip))
    }
}

fn first_part(name: &str) -> &str {
    name.split('/').next().unwrap_or(name)
}

fn read_entry(zip: &mut OpenZip, index: usize) -> Result<ZipEntry, Error> {
    let metadata = zip.by_index_data(index).map_err(unreadable_zip)?;
    if metadata.is_dir() {
        return Ok(ZipEntry::Folder);
    }
    if !metadata.is_symlink() {
        let executable = metadata.unix_mode().is_some_and(|mode| mode & OWNER_EXECUTE != 0);
        return Ok(ZipEntry::Zipped { index, size: metadata.size(), executable });
    }

    let mut target = String::new();
    let content = zip.by_index(index).map_err(unreadable_zip)?;
    content.take(MAX_LINK_BYTES).read_to_string(&mut target).map_err(|error| unreadable_zip(error.into()))?;
    Ok(ZipEntry::Link { target })
}

#[cfg(test)]
mod tests {
    use std::{
        fs::{self, Permissions},
        os::unix::fs::{PermissionsExt, symlink},
        path::Path,
    };

    use crate::ArchiveFile;

    fn write(folder: &Path, files: &[(&str, &str)]) {
        for (name, content) in files {
            fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
            fs::write(folder.join(name), content).unwrap();
        }
    }

    fn write_installed(folder: &Path) {
        write(folder, &[("lib/tool", "#!/bin/sh"), ("lib/é.py", "")]);
        fs::set_permissions(folder.join("lib/tool"), Permissions::from_mode(0o755)).unwrap();
        fs::create_dir(folder.join("lib/empty")).unwrap();
        symlink("tool", folder.join("lib/link")).unwrap();
    }

    #[test]
    fn the_result_is_the_archive_of_both_unpacked_with_the_folders_own_entries_kept() {
        for into in ["", "wrapper"] {
            let root = tempfile::tempdir().unwrap();
            let [source, installed, both] =
                ["source", "installed", "both"].map(|name| root.path().join(name));
            let own = [("main.py", "new"), ("list.txt", "own"), ("bin/own", "")];
            write(&source.join(into), &own);
            write_installed(&installed);
            write(&installed, &[("list.txt", "reduced"), ("bin/theirs", "")]);
            write(&both.join(into), &own);
            write_installed(&both.join(into));

            let additions = ArchiveFile::folder(&installed).unwrap();
            let merged =
                ArchiveFile::folder_with_additions(&source, into.as_ref(), additions.path()).unwrap();
            assert_eq!(merged.digest(), ArchiveFile::folder(&both).unwrap().digest(), "{into:?}");
        }
    }
}
