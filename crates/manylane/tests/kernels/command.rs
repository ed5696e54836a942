//! The `manylane` command, run as users run it.

use std::fs;
use std::process::{Command, Output};

use bytemuck::{Pod, cast_slice, pod_collect_to_vec};
use image::codecs::png::PngEncoder;
use image::{
    DynamicImage, ExtendedColorType, GrayImage, ImageDecoder, ImageEncoder, ImageReader, Rgb,
    RgbImage,
};
use tempfile::TempDir;

const SCALE: &str = "kernel void scale(global const float *x, float by, global float *y) {
    size_t i = get_global_linear_id();
    y[i] = x[i] * by;
}";

/// A folder to work in, with a kernel in `k.cl`.
pub struct Folder(TempDir);

impl Folder {
    pub fn with(source: &str) -> Folder {
        let folder = Folder(TempDir::new().unwrap());
        folder.write("k.cl", source);
        folder
    }

    pub fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Words are parted by spaces, and `~` stands for a space within one.
    fn prepare(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_manylane"));
        command.current_dir(&self.0).env("XDG_CACHE_HOME", self.path("cache"));
        command.args(line.split(' ').map(|word| word.replace('~', " ")));
        command
    }

    fn command(&self, line: &str) -> Output {
        self.prepare(line).output().unwrap()
    }

    /// The standard error of a command that has these settings.
    pub fn errors(&self, line: &str, settings: &[(&str, &str)]) -> String {
        let output = self.prepare(line).envs(settings.iter().copied()).output().unwrap();
        String::from_utf8_lossy(&output.stderr).into()
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        let output = self.command(line);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into()
    }

    #[track_caller]
    pub fn fails(&self, line: &str, expected: &str) {
        let output = self.command(line);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && message.contains(expected), "{line}: {message}");
    }

    fn write_npy<T: Pod>(&self, name: &str, dtype: &str, order: char, shape: &str, data: &[T]) {
        let dtype = if dtype.starts_with('[') { dtype.into() } else { format!("'{dtype}'") };
        let fortran = if order == 'F' { "True" } else { "False" };
        let header =
            format!("{{'descr': {dtype}, 'fortran_order': {fortran}, 'shape': {shape}, }}");
        let header = format!("{header:117}\n");
        self.write(
            name,
            [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), cast_slice(data)].concat(),
        );
    }

    pub fn read_npy<T: Pod>(&self, name: &str) -> (Vec<u64>, Vec<T>) {
        let mut bytes = &fs::read(self.path(name)).unwrap()[..];
        let header = npyz::NpyHeader::from_reader(&mut bytes).unwrap();
        (header.shape().into(), pod_collect_to_vec(bytes))
    }
}

#[test]
fn devices_lists_the_cpu_first() {
    let list = Folder::with("").run("devices");
    assert!(list.starts_with("0: ") && list.lines().next().unwrap().contains("(cpu)"), "{list}");
}

#[test]
fn devices_says_why_one_is_missing_and_why_programs_would_not_see_the_driver() {
    let folder = Folder::with("");
    let reasons = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_manylane"));
        command
            .arg("devices")
            .env("OCL_ICD_VENDORS", folder.path(""))
            .env_remove("MANYLANE_DEVICES");
        String::from_utf8(command.output().unwrap().stderr).unwrap()
    };
    let said = reasons();
    assert!(
        said.contains("no accelerator: ") && said.contains("MANYLANE_DEVICES=hexagon"),
        "{said}"
    );
    assert!(said.contains("which OCL_ICD_VENDORS chooses, does not name the driver"), "{said}");
    folder.write("old.icd", "/moved/libmanylane_opencl.so\n");
    let said = reasons();
    assert!(said.contains("cannot be loaded: /moved/libmanylane_opencl.so: cannot open"), "{said}");
}

#[test]
fn arrays_give_one_result_however_they_were_saved() {
    let folder = Folder::with(&format!("\u{feff}{}", SCALE.replace('\n', "\r\n")));
    let rows = [1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0];
    folder.write_npy("plain.npy", "<f4", 'C', "(2, 3)", &rows);
    folder.write_npy("columns.npy", "<f4", 'F', "(2, 3)", &[1.0f32, 4.0, 2.0, 5.0, 3.0, 6.0]);
    folder.write_npy("big end.dat", ">f4", 'C', "(2, 3)", &rows.map(f32::to_be_bytes));
    for input in ["plain.npy", "columns.npy", "big~end.dat"] {
        folder.run(&format!("run k.cl {input} -0.5 out:y.npy --repeat 2"));
        assert_eq!(folder.read_npy("y.npy"), (vec![2, 3], rows.map(|x| x * -0.5).into()));
        fs::remove_file(folder.path("y.npy")).unwrap();
    }
}

#[test]
fn a_flat_kernel_covers_a_whole_matrix() {
    let folder = Folder::with(&SCALE.replace("get_global_linear_id()", "get_global_id(0)"));
    folder.write_npy("x.npy", "<f4", 'C', "(2, 1, 2, 2)", &[1.0f32; 8]);
    folder.run("run k.cl x.npy 3 out:y.npy --options -cl-mad-enable");
    assert_eq!(folder.read_npy("y.npy"), (vec![2, 1, 2, 2], vec![3.0f32; 8]));
}

#[test]
fn structured_arrays_are_structs() {
    let folder = Folder::with(
        "typedef struct { char tag; int count; } Entry;
        kernel void k(global const Entry *all, Entry one, global int *sums) {
            sums[get_global_id(0)] = all[get_global_id(0)].count + one.tag;
        }",
    );
    let aligned = "[('tag', '|i1'), ('', '|V3'), ('n', '<i4')]";
    let packed = "[('tag', '|i1'), ('n', '<i4')]";
    folder.write_npy("all.npy", aligned, 'C', "(2,)", &[0, 10, 0, 20]);
    folder.write_npy("one.npy", aligned, 'C', "()", &[3, 0]);
    folder.run("run k.cl all.npy one.npy out:sums.npy");
    assert_eq!(folder.read_npy("sums.npy"), (vec![2], vec![13, 23]));
    folder.write_npy("all.npy", packed, 'C', "(2,)", &[0u8; 10]);
    folder.fails("run k.cl all.npy one.npy out:sums.npy", "align=True");
}

#[test]
fn vectors_typedefs_headers_and_updates() {
    let folder = Folder::with(
        "#include \"step.h\"
        kernel void other() {}
        kernel void bump(global int2 *p, int2 by, step_t step, local int *spare) {
            spare[get_local_id(0)] = step + SIZE;
            p[get_global_id(0)] += by * spare[get_local_id(0)];
        }",
    );
    fs::create_dir(folder.path("my \"headers\"")).unwrap();
    folder.write("my \"headers\"/step.h", "typedef short step_t;");
    folder.write_npy("p.npy", "<i4", 'C', "(2, 2)", &[1, 2, 3, 4]);
    let line =
        "run k.cl -I my~\"headers\" -DSIZE=sizeof(\"a~b\") inout:p.npy:p.npy 1,10 3:short local:8";
    folder.fails(line, "choose one of other, bump with --kernel");
    folder.run(&format!("{line} -k bump --local 2 --repeat 3"));
    assert_eq!(folder.read_npy("p.npy"), (vec![2, 2], vec![8, 72, 10, 74]));
}

#[test]
fn pictures_as_buffers_and_images() {
    let folder = Folder::with(
        "kernel void invert(global const uchar *in, global uchar *out) {
            out[get_global_linear_id()] = ~in[get_global_linear_id()];
        }
        kernel void swap(read_only image2d_t in, write_only image2d_t out) {
            int2 at = (int2)(get_global_id(0), get_global_id(1));
            write_imagef(out, at, read_imagef(in, at).zyxw);
        }",
    );
    let grey = DynamicImage::from(GrayImage::from_raw(3, 2, vec![0, 1, 2, 100, 200, 255]).unwrap());
    for saved in [grey.clone(), grey.to_rgba8().into(), grey.to_luma16().into()] {
        saved.save(folder.path("grey.png")).unwrap();
        folder.run("run k.cl -k invert grey.png out:inverse.png");
        assert_eq!(
            image::open(folder.path("inverse.png")).unwrap().as_bytes(),
            [255, 254, 253, 155, 55, 0]
        );
    }
    RgbImage::from_pixel(2, 1, Rgb([10, 20, 30])).save(folder.path("colour.png")).unwrap();
    folder.fails("run k.cl -k invert colour.png out:inverse.png", "the picture has colours");
    folder.run("run k.cl -k swap colour.png out:swapped.png");
    assert_eq!(
        image::open(folder.path("swapped.png")).unwrap().as_bytes(),
        [30, 20, 10, 255].repeat(2)
    );
}

#[test]
fn grey_gives_the_same_floats_however_it_was_saved() {
    let folder = Folder::with(SCALE);
    let grey = DynamicImage::from(GrayImage::from_raw(16, 16, (0..=255).collect()).unwrap());
    let expected: Vec<f32> = (0..=255u8).map(|level| f32::from(level) / 255.0).collect();
    for saved in [grey.to_rgb8().into(), grey.to_rgba16().into(), grey.to_luma16().into(), grey] {
        saved.save(folder.path("grey.png")).unwrap();
        folder.run("run k.cl grey.png 1 out:y.npy");
        assert_eq!(folder.read_npy::<f32>("y.npy").1, expected, "{:?}", saved.color());
    }
}

#[test]
fn complex_numbers_are_pairs() {
    let folder = Folder::with(&SCALE.replace("float *", "float2 *"));
    let columns = [1.0f32, 2.0, 5.0, 6.0, 3.0, 4.0, 7.0, 8.0];
    folder.write_npy("x.npy", ">c8", 'F', "(2, 2)", &columns.map(f32::to_be_bytes));
    folder.run("run k.cl x.npy 1 out:y.npy");
    assert_eq!(folder.read_npy("y.npy"), (vec![2, 2, 2], (1..=8u8).map(f32::from).collect()));
}

#[test]
fn long_sums_reach_llvm_in_pieces() {
    let sum = " + i".repeat(1000);
    let folder = Folder::with(&format!(
        "kernel void k(global int *out) {{ int i = get_global_id(0); out[i] = 1{sum}; }}"
    ));
    assert!(folder.run("compile k.cl --emit llvm").matches("freeze").count() >= 7);
    folder.run("run k.cl out:y.npy:37");
    assert_eq!(folder.read_npy::<i32>("y.npy").1, Vec::from_iter((0..37).map(|i| 1 + 1000 * i)));
}

#[test]
fn bad_input_is_named_and_nothing_is_lost() {
    let folder = Folder::with(SCALE);
    folder.write_npy("x.npy", "<f4", 'C', "(2,)", &[1.0f32, 2.0]);
    folder.write_npy("doubles.npy", "<f8", 'C', "(1,)", &[1.0f64]);
    folder.write_npy("short.npy", "<f4", 'C', "(3,)", &[1.0f32, 2.0]);
    folder.write("y.npy", "earlier");
    folder.write("wrong.cl", "kernel void k() {\n  oops;\n}");
    for (line, expected) in [
        ("run k.cl x.npy 2", "scale(float* x, float by, float* y) takes 3 arguments, not 2"),
        ("run k.cl absent.npy 2 out:y.npy", "cannot read absent.npy"),
        ("run k.cl doubles.npy 2 out:y.npy", ".astype(np.float32)"),
        ("run k.cl short.npy 2 out:y.npy", "cut short"),
        ("run k.cl k.cl 2 out:y.npy", "not a .npy, PNG or JPEG file"),
        ("run k.cl x.npy two out:y.npy", "`two` is not a number"),
        ("run k.cl x.npy 2 out:y.txt", "ends in .npy or .png"),
        ("run k.cl x.npy 2 out:y.png", "a picture's size"),
        ("run k.cl x.npy 2 out:no/y.npy", "does not exist"),
        ("run k.cl x.npy 2 out:y.npy --device 99", "there is no device `99`"),
        ("run k.cl null 2 out:y.npy:4", "outside its buffers"),
        ("run k.cl x.npy 2 out:y.npy --global 3", "outside its buffers"),
        ("run k.cl x.npy 2 out:y.npy:100", "outside its buffers"),
        ("run k.cl x.npy 2 out:y.npy --global 100000", "outside its buffers"),
        ("run k.cl x.npy 1e39 out:y.npy", "`1e39` is not a number that a float holds"),
        ("run wrong.cl", "wrong.cl:2:3"),
        ("compile k.cl -o ./k.cl", "would replace the source"),
        ("compile k.cl -k shift", "no kernel `shift`, only scale"),
    ] {
        folder.fails(line, expected);
    }
    assert_eq!(fs::read(folder.path("y.npy")).unwrap(), b"earlier");
}

#[test]
fn the_source_may_come_through_a_pipe() {
    let folder = Folder::with("kernel void k(global int *out) { out[get_global_id(0)] = 7; }");
    let line = "cat k.cl | MANYLANE_CACHE_MB=0 \"$0\" run /dev/stdin out:y.npy:2";
    let mut shell = Command::new("sh");
    shell.args(["-c", line, env!("CARGO_BIN_EXE_manylane")]).current_dir(&folder.0);
    assert!(shell.output().unwrap().status.success());
    assert_eq!(folder.read_npy("y.npy"), (vec![2], vec![7, 7]));
}

#[test]
fn apply_loses_no_picture() {
    let folder = Folder::with("");
    let picture = RgbImage::from_fn(64, 64, |x, y| Rgb([x * y, x * 7, y * 13].map(|it| it as u8)));
    picture.save(folder.path("a.jpg")).unwrap();
    let whole = fs::read(folder.path("a.jpg")).unwrap();
    // A comment that holds an end marker, as a thumbnail would.
    let comment = b"\xff\xd8\xff\xfe\x00\x04\xff\xd9";
    folder.write("cut.jpg", [comment, &whole[2..whole.len() * 3 / 4]].concat());
    folder.fails("apply transpose cut.jpg b.png", "cut short");
    folder.fails("apply histogram a.jpg a.jpg", "name a .csv file");
    assert_eq!(fs::read(folder.path("a.jpg")).unwrap(), whole);
    folder.write("trailer.jpg", [&whole[..], b"\xff\xda and a video"].concat());
    folder.run("apply transpose trailer.jpg b.png");

    // A write that fails halfway leaves the old file.
    let line = "trap '' XFSZ; ulimit -f 1; exec \"$0\" apply transpose a.jpg a.jpg";
    let mut shell = Command::new("sh");
    shell.args(["-c", line, env!("CARGO_BIN_EXE_manylane")]).current_dir(&folder.0);
    assert_eq!(shell.env("MANYLANE_CACHE_MB", "0").output().unwrap().status.code(), Some(1));
    assert_eq!(fs::read(folder.path("a.jpg")).unwrap(), whole);
}

#[test]
fn apply_reads_and_writes_tiff_and_webp() {
    let folder = Folder::with("");
    let picture = RgbImage::from_fn(40, 30, |x, y| Rgb([x * y, x * 7, y * 13].map(|it| it as u8)));
    picture.save(folder.path("a.tif")).unwrap();
    folder.run("apply transpose a.tif b.webp");
    folder.run("apply transpose b.webp c.tiff");
    assert_eq!(image::open(folder.path("c.tiff")).unwrap().as_bytes(), picture.as_raw());

    let deep = image::DynamicImage::from(picture.clone()).into_luma16();
    deep.save(folder.path("deep.tif")).unwrap();
    folder.run("apply dilate deep.tif same.tif --radius 0");
    assert_eq!(image::open(folder.path("same.tif")).unwrap().as_luma16(), Some(&deep));
    folder.fails("apply transpose deep.tif b.webp", "WebP");
    image::DynamicImage::from(picture).into_rgb32f().save(folder.path("real.tif")).unwrap();
    folder.fails("apply transpose real.tif b.png", "its samples are floats");
    for name in ["a.tif", "b.webp"] {
        let whole = fs::read(folder.path(name)).unwrap();
        folder.write("cut", &whole[..whole.len() / 2]);
        folder.fails("apply transpose cut b.png", "cannot read");
    }
}

#[test]
fn a_colour_profile_stays_while_it_fits_the_channels() {
    let folder = Folder::with("");
    let profile = [&[0; 16][..], b"RGB ", &[0; 112]].concat();
    let mut encoder = PngEncoder::new(fs::File::create(folder.path("a.png")).unwrap());
    encoder.set_icc_profile(profile.clone()).unwrap();
    encoder.write_image(&[1, 2, 3], 1, 1, ExtendedColorType::Rgb8).unwrap();
    for (to, stays) in [("rgba", true), ("gray", false), ("bgr", false)] {
        folder.run(&format!("apply convert a.png b.png --to {to}"));
        let mut decoder = ImageReader::open(folder.path("b.png")).unwrap().into_decoder().unwrap();
        assert_eq!(decoder.icc_profile().unwrap(), stays.then(|| profile.clone()), "{to}");
    }
}

#[test]
fn compile_makes_each_product() {
    let folder = Folder::with(SCALE);
    let compile =
        |options: &str| folder.run(&format!("compile k.cl --target x86-64-linux-avx2 {options}"));
    assert!(
        compile("--emit ir")
            .parse::<manylane_ir::Module>()
            .unwrap()
            .find_function("scale")
            .is_some()
    );
    assert!(compile("--emit llvm").contains("fmul <"));
    assert!(compile("--emit asm").contains("vmulps"));
    compile("-o k.o");
    assert!(fs::read(folder.path("k.o")).unwrap().starts_with(b"\x7fELF"));
}

#[test]
fn explain_marks_each_line() {
    let folder = Folder::with(
        "kernel void k(global const int *index, global const float *table, global float *out) {
            int i = index[get_global_id(0)];
            while (table[i] > 0)
                i /= 2;
            out[get_global_id(0)] = i;
        }",
    );
    let text = folder.run("explain k.cl --target x86-64-linux-avx2");
    let lines: Vec<&str> = text.lines().map(str::trim).collect();
    let under = |number: &str| {
        let rest = lines.iter().skip_while(|line| !line.starts_with(number)).skip(1);
        rest.take_while(|line| line.starts_with('=')).copied().collect::<String>()
    };
    assert!(lines[0].contains("gangs of"), "{text}");
    assert!(under("2 | int i").contains("vector load"), "{text}");
    assert!(
        under("3 | while").contains("gather") && under("3 |").contains("loop diverges"),
        "{text}"
    );
    assert!(under("5 |").contains("vector store"), "{text}");
}

#[test]
fn install_can_be_undone() {
    let folder = Folder::with("");
    folder.write("driver.so", "");
    folder.fails("install --vendors vendors --library absent.so", "cannot find absent.so");
    folder.run("install --vendors vendors --library driver.so");
    let entry = folder.path("vendors/manylane.icd");
    let library = folder.path("driver.so");
    assert_eq!(
        fs::read_to_string(&entry).unwrap(),
        format!("{}\n", library.canonicalize().unwrap().display())
    );
    folder.run("install --undo --vendors vendors");
    assert!(!entry.exists() && library.exists());
}
