kernels = {
  'common': ['evaluate', 'order', 'scan'],
  'events': ['events'],
  'optimizers': ['descent', 'ftrl'],
  'solver': [
    'class_sweep',
    'coordinates',
    'dual',
    'gram',
    'histogram',
    'levels',
    'moments',
    'sampling',
    'schur',
    'svrg',
    'sweep',
    'table_gram',
    'table_rows',
    'table_sweep',
  ],
  'stream': ['stream'],
}

checked = get_option('checked')

variants = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  avx2 = {'avx2': ['-mavx2', '-mfma']}
  # The variants share their source, so a checked build needs only one.
  variants = checked ? avx2 : variants + avx2
endif

cc = meson.get_compiler('c')
libm = cc.find_library('m', required: false)

# Never -ffast-math: it breaks the finiteness checks and flushes denormals process-wide.
c_args = ['-DCYTHON_INLINE=inline __attribute__((always_inline))']
c_args += cc.get_supported_arguments(
  '-ffp-contract=fast',
  '-fno-math-errno',
  '-fno-trapping-math',
  '-Wno-psabi',
)
link_args = []
if checked
  c_args += ['-fsanitize=address', '-g1']
  link_args += '-fsanitize=address'
endif

cython_args = [
  '-Xauto_pickle=False',
  '-Xautotestdict=False',
  '-Xboundscheck=' + checked.to_string('True', 'False'),
  '-Xcdivision=True',
  '-Xinitializedcheck=' + checked.to_string('True', 'False'),
  '-Xwraparound=False',
]

modules = {'cpu': {'folder': '', 'source': 'cpu', 'flags': []}}
py.install_sources('__init__.py', 'cpu.pyi', subdir: 'isgd/_kernels')
foreach folder, names : kernels
  py.install_sources(folder / '__init__.py', subdir: 'isgd/_kernels' / folder)
  foreach name : names
    py.install_sources(folder / name + '.pyi', subdir: 'isgd/_kernels' / folder)
    foreach variant, flags : variants
      modules += {name + '_' + variant: {'folder': folder, 'source': name, 'flags': flags}}
    endforeach
  endforeach
endforeach

foreach name, module : modules
  path = 'isgd/_kernels' / module['folder'] / name
  py.extension_module(
    name,
    module['folder'] / module['source'] + '.pyx',
    c_args: c_args + module['flags'],
    cython_args: cython_args + ['--module-name', path.replace('/', '.')],
    dependencies: libm,
    install: true,
    limited_api: '3.11',
    link_args: link_args,
    subdir: 'isgd/_kernels' / module['folder'],
  )
endforeach
