//! `heapprof dump`: writes the profile of a running process, of a `.live` file or of a file in another format.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use heapprof_format::file_name::{CPU_PPROF, HEAP, PPROF};
use heapprof_format::read::Format;
use heapprof_format::{Profile, ProfileKind, types, write};

use crate::process::live::NO_CPU;
use crate::profiles::dump_files::Numbering;
use crate::profiles::source::Source;
use crate::profiles::symbolize::{Detail, Places, Symbolizer};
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
    places: Places,
}

/// What a file's name asks for.
#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Pprof,
    CpuPprof,
    HeapText,
    CpuBinary,
}

impl Wanted {
    fn by(path: &Path) -> Result<Self> {
        let name = path.to_string_lossy().to_lowercase();
        let ends_in =
            |extension: &str| name.rsplit('/').next() == Some(extension) || name.ends_with(&format!(".{extension}"));
        match name.as_str() {
            "-" if io::stdout().is_terminal() => bail!("a pprof file is not for a terminal: redirect the output"),
            _ if ends_in(CPU_PPROF) => Ok(Self::CpuPprof),
            _ if ends_in("prof") => Ok(Self::CpuBinary),
            _ if ends_in(HEAP) => Ok(Self::HeapText),
            "-" | "/dev/stdout" | "/dev/null" => Ok(Self::Pprof),
            _ if [PPROF, "pprof", "pprof.gz"].into_iter().any(ends_in) => Ok(Self::Pprof),
            _ => bail!(
                "cannot tell the format of {}: end its name in .pb.gz, .heap, .cpu.pb.gz or .prof",
                path.display()
            ),
        }
    }
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let target = arguments.output.map(|path| Wanted::by(&path).map(|wanted| (path, wanted))).transpose()?;
    let source = Source::named(&arguments.source);
    let mut symbolizer = Symbolizer::searching(&arguments.places)?;
    let contents = source.load()?;
    let mut pid = contents.profiles[0].origin.pid;
    if let Source::Process(outer_pid) = source {
        symbolizer.look_in_process(outer_pid);
        pid = Some(outer_pid);
    }
    let mut encode = |mut profile: Profile, wanted| {
        profile.coverage.warnings().into_iter().chain(profile.coverage.partial_note()).for_each(output::warn);
        // The text has no names, but it takes them to tell which frames are the allocator's.
        symbolizer.symbolize(&mut profile, if wanted == Wanted::HeapText { Detail::Symbols } else { Detail::Lines });
        match wanted {
            Wanted::Pprof | Wanted::CpuPprof => write::pprof(&profile),
            Wanted::HeapText => write::heap(&profile),
            Wanted::CpuBinary => write::cpu_binary(&profile),
        }
    };

    let mut profiles = contents.profiles.into_iter();
    let Some((path, wanted)) = target else {
        let pid = pid.with_context(|| format!("{source} names no process, so give the file to write with -o"))?;
        let file = |profile: Profile| {
            (if profile.kind == ProfileKind::Heap { PPROF } else { CPU_PPROF }, encode(profile, Wanted::Pprof))
        };
        for path in
            Numbering::under(Path::new("heapprof")).write(pid, false, &profiles.map(file).collect::<Vec<_>>())?
        {
            writeln!(io::stdout(), "{}", path.display())?;
        }
        return Ok(ExitCode::SUCCESS);
    };
    let profile = profiles
        .find(|profile| !matches!(wanted, Wanted::CpuPprof | Wanted::CpuBinary) || profile.kind != ProfileKind::Heap);
    let profile = profile.with_context(|| match contents.format {
        Format::Table => format!("{source}: {NO_CPU}"),
        _ => format!("{source} is not a CPU profile"),
    })?;
    let fits_text = profile.column(types::INUSE_SPACE).is_some();
    ensure!(fits_text || wanted != Wanted::HeapText, "{source} has no bytes in use for a .heap file: write a .pb.gz");
    let fits_binary = profile.column(types::SAMPLES).is_some() && profile.locations.iter().any(|at| at.address != 0);
    ensure!(
        fits_binary || profile.samples.is_empty() || wanted != Wanted::CpuBinary,
        "{source} has no samples with addresses for a .prof file: write a .pb.gz"
    );
    output::write_file(&path, &encode(profile, wanted))?;
    Ok(ExitCode::SUCCESS)
}
