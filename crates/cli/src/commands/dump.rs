//! `heapprof dump`: writes the profile of a running process, of a `.live` file or of a file in another format.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use heapprof_format::file_name::{CPU_PPROF, PPROF};
use heapprof_format::read::Format;
use heapprof_format::{Profile, ProfileKind, base_name, types, write};

use crate::process::live::NO_CPU;
use crate::profiles::dump_files::DumpFiles;
use crate::profiles::source::{Contents, Source};
use crate::profiles::symbolize::{Detail, SearchPaths, Symbolizer};
use crate::util::output;

/// Write the profile of a running process or a .live file now, or convert a profile
#[derive(clap::Args)]
pub struct Arguments {
    /// A pid, a .live file, a profile in any known format, or - for stdin
    source: PathBuf,
    /// FILE.pb.gz or FILE.heap; for CPU time FILE.cpu.pb.gz or FILE.prof; or - for stdout [default: the next numbered name]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    search_paths: SearchPaths,
}

/// What an output file is to hold.
#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    Pprof,
    CpuPprof,
    HeapText,
    /// gperftools' binary CPU profile.
    CpuBinary,
}

impl Encoding {
    fn of_path(path: &Path) -> Result<Self> {
        let name = path.to_string_lossy().to_lowercase();
        if name == "-" && io::stdout().is_terminal() {
            bail!("a pprof file is not for a terminal: redirect the output");
        } else if ["-", "/dev/stdout", "/dev/null"].contains(&name.as_str()) {
            return Ok(Self::Pprof);
        }
        // With a dot in front, a name that is nothing but an extension, such as `cpu.pb.gz`, counts too.
        let name = format!(".{}", base_name(&name));
        let promises_another_format = [".heap.gz", ".prof.gz"].iter().any(|end| name.ends_with(end));
        match heapprof_settings::Format::of_path(name.as_bytes()).filter(|_| !promises_another_format) {
            _ if [".cpu.pb.gz", ".cpu.pb", ".cpu.gz"].iter().any(|end| name.ends_with(end)) => Ok(Self::CpuPprof),
            _ if name.ends_with(".prof") => Ok(Self::CpuBinary),
            Some(heapprof_settings::Format::Heap) => Ok(Self::HeapText),
            Some(_) => Ok(Self::Pprof),
            None => bail!(
                "cannot tell the format of {}: end its name in .pb.gz, .heap, .cpu.pb.gz or .prof",
                path.display()
            ),
        }
    }

    /// Symbolizes the profile and encodes it, after printing its warnings.
    fn encode(self, mut profile: Profile, symbolizer: &mut Symbolizer) -> Vec<u8> {
        for warning in profile.coverage.warnings().into_iter().chain(profile.coverage.partial_note()) {
            output::warn(warning);
        }
        // The text format stores no names, but they are needed to tell which frames are the allocator's.
        symbolizer.symbolize(&mut profile, if self == Self::HeapText { Detail::Symbols } else { Detail::Lines });
        match self {
            Self::Pprof | Self::CpuPprof => write::pprof(&profile),
            Self::HeapText => write::heap(&profile),
            Self::CpuBinary => write::cpu_binary(&profile),
        }
    }
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    // A bad name is refused before the source is read, which may be slow.
    let encoding = arguments.output.as_deref().map(Encoding::of_path).transpose()?;
    let source = Source::named(&arguments.source);
    let mut symbolizer = Symbolizer::searching(&arguments.search_paths)?;
    let contents = source.load()?;
    let mut pid = contents.profiles[0].origin.pid;
    if let Source::Process(outer_pid) = source {
        symbolizer.look_in_process(outer_pid);
        pid = Some(outer_pid);
    }

    if let Some((path, encoding)) = arguments.output.zip(encoding) {
        let profile = choose_profile(contents, encoding, &source)?;
        output::write_file(&path, &encoding.encode(profile, &mut symbolizer))?;
    } else {
        let pid = pid.with_context(|| format!("{source} names no process, so give the file to write with -o"))?;
        write_numbered(contents.profiles, pid, &mut symbolizer)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Writes each profile under the next free name in the current folder, and prints the names.
fn write_numbered(profiles: Vec<Profile>, pid: u32, symbolizer: &mut Symbolizer) -> Result<()> {
    let mut files = Vec::new();
    for profile in profiles {
        let extension = if profile.kind == ProfileKind::Heap { PPROF } else { CPU_PPROF };
        files.push((extension, Encoding::Pprof.encode(profile, symbolizer)));
    }
    for path in DumpFiles::under(Path::new("heapprof")).write_manual(pid, &files)? {
        writeln!(io::stdout(), "{}", path.display())?;
    }
    Ok(())
}

/// Picks the source's profile for this encoding, and fails if the encoding cannot hold it.
fn choose_profile(contents: Contents, encoding: Encoding, source: &Source) -> Result<Profile> {
    let wants_cpu = matches!(encoding, Encoding::CpuPprof | Encoding::CpuBinary);
    let profile = contents.profiles.into_iter().find(|profile| !wants_cpu || profile.kind != ProfileKind::Heap);
    let profile = profile.with_context(|| match contents.format {
        Format::Table => format!("{source}: {NO_CPU}"),
        _ => format!("{source} is not a CPU profile"),
    })?;
    if encoding == Encoding::HeapText {
        let has_bytes = profile.column(types::INUSE_SPACE).is_some();
        ensure!(has_bytes, "{source} has no bytes in use for a .heap file: write a .pb.gz");
    } else if encoding == Encoding::CpuBinary && !profile.samples.is_empty() {
        let has_addresses = profile.locations.iter().any(|location| location.address != 0);
        ensure!(
            has_addresses && profile.column(types::SAMPLES).is_some(),
            "{source} has no samples with addresses for a .prof file: write a .pb.gz"
        );
    }
    Ok(profile)
}
