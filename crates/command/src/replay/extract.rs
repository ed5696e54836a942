//! Writes one launch out as plain files, with a script that gives them to `manylane run`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use manylane_api::number::{Number, Scalar, with_rust_type};
use manylane_recording::{
    Arg, Code, Element, Launch, MemoryKind, Param, ParamClass, Recording, Store,
};

use crate::run::array::Array;
use crate::{Extent, file};

/// Words for OpenCL's addressing modes, which are numbered in this order.
const ADDRESSING: [&str; 5] = ["none", "clamp_to_edge", "clamp", "repeat", "mirrored_repeat"];
const FIRST_ADDRESSING: u32 = 0x1130;
const LINEAR_FILTER: u32 = 0x1141;

pub fn write(recording: &Recording, folder: &Path) -> Result<()> {
    let shown = folder.display();
    fs::create_dir(folder).with_context(|| format!("cannot make the new folder {shown}"))?;
    file::write(&folder.join("launch.mlrec"), &recording.encode()?)?;
    let launch = &recording.launches[0];
    let mut extractor = Extractor {
        launch,
        store: &recording.store,
        folder,
        description: vec![format!("Kernel {}, recorded on {}", launch.kernel, launch.device)],
        command: Ok(["manylane", "run", "--kernel", &launch.kernel].map(String::from).into()),
    };
    extractor.program()?;
    extractor.range();
    (0..launch.args.len()).try_for_each(|index| extractor.argument(index))?;

    file::write(&folder.join("launch.txt"), (extractor.description.join("\n") + "\n").as_bytes())?;
    match extractor.command {
        Ok(words) => {
            let command = shlex::try_join(words.iter().map(String::as_str))?;
            let script = folder.join("run.sh");
            file::write(
                &script,
                format!("#!/bin/sh\ncd \"$(dirname \"$0\")\" &&\n{command}\n").as_bytes(),
            )?;
            fs::set_permissions(script, fs::Permissions::from_mode(0o755))?;
        }
        Err(what) => eprintln!("note: there is no run.sh, since `manylane run` cannot pass {what}"),
    }
    eprintln!("wrote {shown}");
    Ok(())
}

struct Extractor<'a> {
    launch: &'a Launch,
    store: &'a Store,
    folder: &'a Path,
    /// The lines of `launch.txt`.
    description: Vec<String>,
    /// The words of the command, or the first thing that it cannot express.
    command: Result<Vec<String>, &'static str>,
}

impl Extractor<'_> {
    fn pass(&mut self, word: String) {
        self.command.iter_mut().for_each(|words| words.push(word.clone()));
    }

    fn cannot_pass(&mut self, what: &'static str) {
        if self.command.is_ok() {
            self.command = Err(what);
        }
    }

    fn program(&mut self) -> Result<()> {
        let program = &self.launch.program;
        for (index, unit) in program.units.iter().enumerate() {
            let number = if program.units.len() > 1 { index.to_string() } else { String::new() };
            let mut options = unit.options.clone();
            let (extension, bytes) = match &unit.code {
                Code::Source(source) => {
                    let headers = format!("headers{number}");
                    let source = source.unpack(
                        &options,
                        self.store,
                        &self.folder.join(&headers),
                        &headers,
                    )?;
                    options = source.options;
                    for (name, text) in &source.embedded {
                        let is_plain = Path::new(name).is_relative() && !name.contains("..");
                        ensure!(is_plain, "the header `{name}` would lie outside the folder");
                        let path = self.folder.join(format!("embedded{number}")).join(name);
                        fs::create_dir_all(path.parent().context("a header has no name")?)?;
                        file::write(&path, text)?;
                    }
                    if !source.embedded.is_empty() {
                        options = format!("-I embedded{number} {options}");
                    }
                    ("cl", source.text)
                }
                Code::Il(bytes, constants) => {
                    for (id, value) in constants {
                        self.description
                            .push(format!("Specialization constant {id}: {value:02x?}"));
                        self.cannot_pass("specialization constants");
                    }
                    ("spv", self.store.bytes(bytes))
                }
                Code::Binary(bytes) => {
                    self.cannot_pass("a driver's binary");
                    ("bin", self.store.bytes(bytes))
                }
            };
            let name = format!("program{number}.{extension}");
            file::write(&self.folder.join(&name), &bytes)?;
            self.description.push(format!("{name} is built with: {options}"));
            self.pass(name);
            // Drivers start from OpenCL C 1.2, and the command from 3.0. The last word counts.
            self.pass(format!("--options=-cl-std=CL1.2 {options}"));
        }
        self.description
            .extend(program.link_options.iter().map(|it| format!("It is linked with: {it}")));
        if program.units.len() > 1 {
            self.cannot_pass("a program of several sources");
        }
        Ok(())
    }

    fn range(&mut self) {
        let range = self.launch.range.clone();
        for (name, sizes) in
            [("global", Some(range.global)), ("local", range.local), ("offset", range.offset)]
        {
            if let Some(sizes) = sizes.map(Extent) {
                self.description.push(format!("{name}: {sizes}"));
                self.pass(format!("--{name}={sizes}"));
            }
        }
        self.pass("--".into());
    }

    fn argument(&mut self, index: usize) -> Result<()> {
        let launch = self.launch;
        let param = launch.summary.as_ref().map(|summary| &summary.params[index]);
        let class = param.map(|param| param.class);
        let declared = param.and_then(|param| Number::named(&param.type_name));
        let is_pointer = param.is_some_and(|param| param.type_name.ends_with('*'));
        let word = match &launch.args[index] {
            Arg::Size(size) if class.is_none_or(|it| it == ParamClass::Local) => {
                format!("local:{size}")
            }
            Arg::Size(_) | Arg::Pointer(0) => "null".into(),
            Arg::Value(_) if is_pointer => "null".into(),
            Arg::Value(bytes) => match value(bytes, declared) {
                Ok(text) if class != Some(ParamClass::Struct) => text,
                _ => self.save(format!("arg{index}.npy"), bytes, Scalar::Uchar)?,
            },
            &Arg::Sampler { normalized, addressing, filter } => {
                let addressing = ADDRESSING.get(addressing.wrapping_sub(FIRST_ADDRESSING) as usize);
                let filter = if filter == LINEAR_FILTER { "linear" } else { "nearest" };
                let normalized = if normalized { ",normalized" } else { "" };
                format!(
                    "{filter},{}{normalized}",
                    addressing.context("a sampler has an unknown mode")?
                )
            }
            arg => self.memory(index, arg)?,
        };
        let declaration =
            param.map(|Param { name, type_name, .. }| format!(" ({type_name} {name})"));
        self.description
            .push(format!("Argument {index}{}: {word}", declaration.unwrap_or_default()));
        self.pass(word);
        Ok(())
    }

    /// Saves the bytes that an argument leads to, and the recorded results if they differ.
    fn memory(&mut self, index: usize, arg: &Arg) -> Result<String> {
        let launch = self.launch;
        let place = launch.memory_of(arg).context("an argument leads nowhere")?;
        let memory = &launch.memories[place];
        let size = memory.before.size();
        let bytes = match (arg, &memory.kind) {
            (Arg::Buffer(window) | Arg::ImageOfBuffer(window, _), _) => window.bytes.clone(),
            _ => 0..size,
        };
        let is_changed = memory.after.as_ref() != Some(&memory.before);
        if let Some(other) =
            launch.args[..index].iter().position(|it| launch.memory_of(it) == Some(place))
        {
            self.description.push(format!(
                "Argument {index} is bytes {bytes:?} of the memory of argument {other}"
            ));
            if is_changed {
                self.cannot_pass("buffers that overlap");
            }
        }
        match (arg, &memory.kind) {
            (Arg::ImageOfBuffer(_, layout), _) | (_, MemoryKind::Image { layout, .. }) => {
                self.description.push(format!("Argument {index} is an image: {layout:?}"));
                self.cannot_pass("images of every format");
            }
            (Arg::Pointer(pointer), MemoryKind::Shared { address }) => {
                self.description.push(format!(
                    "Argument {index} is {pointer:#x}, in shared memory at {address:#x}"
                ));
                self.cannot_pass("shared virtual memory");
            }
            _ => {}
        }
        let scalar = match memory.element {
            Some(Element::Half) => Scalar::Half,
            Some(Element::Float) => Scalar::Float,
            Some(Element::Double) => Scalar::Double,
            Some(Element::Integer { bytes: 2 }) => Scalar::Short,
            Some(Element::Integer { bytes: 4 }) => Scalar::Int,
            Some(Element::Integer { bytes: 8 }) => Scalar::Long,
            _ => Scalar::Uchar,
        };
        let scalar = if bytes.len().is_multiple_of(scalar.size()) { scalar } else { Scalar::Uchar };
        let mut word = self.save(
            format!("arg{index}.npy"),
            &self.store.bytes(&memory.before)[bytes.clone()],
            scalar,
        )?;
        if is_changed {
            word = format!("inout:{word}:arg{index}.result.npy");
        }
        if let Some(after) = memory.after.as_ref().filter(|_| is_changed) {
            self.save(format!("arg{index}.recorded.npy"), &self.store.bytes(after)[bytes], scalar)?;
        }
        Ok(format!("{word}:{scalar}"))
    }

    fn save(&self, name: String, bytes: &[u8], scalar: Scalar) -> Result<String> {
        let element = Number { scalar, lanes: 1 };
        let array =
            Array { element, extent: vec![bytes.len() / scalar.size()], bytes: bytes.to_vec() };
        array.save(&self.folder.join(&name)).map(|()| name)
    }
}

/// A number or a vector, as `manylane run` reads one. A typedef is written as unsigned integers.
fn value(bytes: &[u8], declared: Option<Number>) -> Result<String> {
    let scalar = match (declared, bytes.len()) {
        (Some(number), size) if number.scalar.size() * number.lanes.next_power_of_two() == size => {
            number.scalar
        }
        (_, 1) => Scalar::Uchar,
        (_, 2) => Scalar::Ushort,
        (_, 4 | 16 | 32 | 64) => Scalar::Uint,
        (_, 8 | 128) => Scalar::Ulong,
        _ => bail!("no vector has this size"),
    };
    let lanes: Vec<String> = with_rust_type!(scalar, T => {
        let lanes = bytes.chunks_exact(size_of::<T>());
        let lanes = lanes.map(bytemuck::pod_read_unaligned).map(T::from_le_bytes);
        lanes.map(|lane| format!("{lane:?}")).collect()
    });
    Ok(format!("{}:{}", lanes.join(","), Number { scalar, lanes: lanes.len() }))
}
